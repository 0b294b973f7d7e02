// The flame graph, with its root at the top. Only what is wide enough to see is ever worked out.
import type { JSX, TargetedKeyboardEvent } from "preact";
import { useMemo, useState } from "preact/hooks";
import { type Branch, callees, callers, matched, type Weighed } from "../calls";
import { type Surface, useCanvas } from "../canvas";
import { amounts, percent, plain, searcher, where } from "../format";
import { type Props, Weigh } from "../parts";
import { link } from "../state";
import type { Label } from "../types";

const ROW = 19;
/** Of the whole width. That is about a pixel. */
const NARROWEST = 0.0008;
const CHARACTER = 6.6;

interface Box {
  branch: Branch;
  parent: Box | null;
  depth: number;
  /** From 0 to 1. */
  x: number;
  width: number;
}

/** The boxes by depth, each row from the left. */
function layOut(root: Branch, zoom: number[]): Box[][] {
  const rows: Box[][] = [[{ branch: root, parent: null, depth: 0, x: 0, width: 1 }]];
  for (let row = rows[0] ?? []; row.length > 0; rows.push(row)) {
    const depth = rows.length;
    row = row.flatMap((parent) => {
      const isOnPath = depth <= zoom.length && parent.width === 1;
      const chosen = isOnPath && parent.branch.branches().find((branch) => branch.id === zoom[depth - 1]);
      if (chosen) return [{ branch: chosen, parent, depth, x: 0, width: 1 }];
      const boxes: Box[] = [];
      let x = parent.x;
      for (const branch of parent.branch.branches()) {
        const width = (parent.width * branch.total) / parent.branch.total;
        if (width < NARROWEST) break;
        boxes.push({ branch, parent, depth, x, width });
        x += width;
      }
      return boxes;
    });
  }
  return rows;
}

function path(box: Box): number[] {
  const ids: number[] = [];
  for (let at = box; at.parent; at = at.parent) ids.push(at.branch.id);
  return ids.reverse();
}

/** The end of a name says the most. */
function fit(name: string, room: number): string {
  const length = Math.floor(room / CHARACTER);
  return name.length <= length ? name : length < 4 ? "" : `…${name.slice(1 - length)}`;
}

interface Scene {
  rows: Box[][];
  labels: Label[];
  matches: boolean[] | null;
  scroll: number;
  current: Box | null;
}

function draw({ context, width, height, colour }: Surface, { rows, labels, matches, scroll, current }: Scene): void {
  const shades = (name: string): string[] => [1, 2, 3].map((nth) => colour(`${name}-${nth}`));
  const fills = { own: shades("own"), standard: shades("standard"), other: shades("foreign") };
  const [ink, found, muted] = [colour("ink"), colour("match"), colour("muted")];
  for (const box of rows.slice(Math.floor(scroll / ROW), Math.ceil((scroll + height) / ROW)).flat()) {
    const [label, id] = [labels[box.branch.id], box.branch.id];
    const [x, y, length] = [box.x * width, box.depth * ROW - scroll, box.width * width];
    context.fillStyle = matches ? (matches[id] ? found : muted) : (label && fills[label.code][id % 3]) || muted;
    context.fillRect(x, y, Math.max(length - 1, 0.6), ROW - 1);
    if (length > 4 * CHARACTER) {
      context.fillStyle = ink;
      context.fillText(fit(label ? plain(label.short) : "all", length - 8), x + 4, y + ROW / 2, length - 8);
    }
  }
  if (current) {
    context.strokeStyle = ink;
    context.lineWidth = 2;
    context.strokeRect(
      current.x * width + 1,
      current.depth * ROW - scroll + 1,
      Math.max(current.width * width - 3, 1),
      ROW - 3,
    );
  }
}

function Graph({ run, state, go, weighed }: Props & { weighed: Weighed }): JSX.Element {
  const labels = weighed.tree.labels;
  const root = useMemo(() => (state.inverted ? callers(weighed) : callees(weighed)), [weighed, state.inverted]);
  const rows = useMemo(() => layOut(root, state.zoom), [root, state.zoom.join()]);
  const matches = useMemo(() => {
    const isFound = searcher(state.search);
    return state.search ? labels.map((label) => isFound(label.function)) : null;
  }, [labels, state.search]);
  const found = useMemo(() => matches && matched(weighed, matches), [weighed, matches]);
  const [scroll, setScroll] = useState(0);
  const [pointed, point] = useState<Box | null>(null);
  const current = pointed && (rows[pointed.depth]?.find((box) => box.branch === pointed.branch) ?? null);
  const canvas = useCanvas(
    (surface) => draw(surface, { rows, labels, matches, scroll, current }),
    [rows, matches, scroll, current],
  );

  const boxAt = (event: MouseEvent): Box | null => {
    const x = event.offsetX / (canvas.current?.clientWidth ?? 1);
    return rows[Math.floor((event.offsetY + scroll) / ROW)]?.find((box) => x >= box.x && x < box.x + box.width) ?? null;
  };
  const key = (event: TargetedKeyboardEvent<HTMLElement>): void => {
    const from = current ?? rows[Math.min(state.zoom.length, rows.length - 2)]?.[0];
    if (!from || event.altKey) return;
    const row = rows[from.depth] ?? [];
    const next = {
      ArrowUp: from.parent,
      ArrowDown: rows[from.depth + 1]?.find((box) => box.parent === from),
      ArrowLeft: row[row.indexOf(from) - 1],
      ArrowRight: row[row.indexOf(from) + 1],
    }[event.key];
    if (event.key === "Enter") go({ zoom: path(from) });
    if (event.key.startsWith("Arrow")) event.preventDefault();
    if (next) {
      const top = next.depth * ROW;
      event.currentTarget.scrollTop = Math.min(top, Math.max(scroll, top + ROW - event.currentTarget.clientHeight));
      point(next);
    }
  };
  const shown = current ?? rows[Math.min(state.zoom.length, rows.length - 2)]?.[0];
  const [label, amount] = [shown && labels[shown.branch.id], amounts(run, weighed.weight)];
  return (
    <>
      <div
        class="scroll flame"
        role="application"
        aria-label="Flame graph. The arrows move, and Enter zooms."
        tabIndex={0}
        onKeyDown={key}
        onScroll={(event) => setScroll(event.currentTarget.scrollTop)}
      >
        <canvas
          ref={canvas}
          onMouseMove={(event) => point(boxAt(event))}
          onMouseLeave={() => point(null)}
          onClick={(event) => {
            const box = boxAt(event);
            if (box) go({ zoom: path(box) });
          }}
        />
        <div style={{ height: `calc(${rows.length * ROW}px - 100%)` }} />
      </div>
      <footer>
        <output>
          <b>{percent((shown?.branch.total ?? 0) / weighed.all)}</b> {amount(shown?.branch.total ?? 0)}{" "}
          {plain(label?.function ?? "all")} <span class="where">{label && plain(where(label))}</span>
        </output>
        {label && <a href={link({ ...state, view: "callers", subject: label.function })}>Callers</a>}
        {label && <a href={link({ ...state, view: "source", subject: label.function })}>Source</a>}
        {found !== null ? (
          <span class="swatch found">matches: {percent(found / weighed.all) || "none"}</span>
        ) : (
          <>
            <span class="swatch own">yours</span>
            <span class="swatch standard">standard library</span>
            <span class="swatch foreign">other, kernel</span>
          </>
        )}
      </footer>
    </>
  );
}

export function Flame(props: Props): JSX.Element {
  return <Weigh {...props}>{(weighed) => <Graph {...props} weighed={weighed} />}</Weigh>;
}
