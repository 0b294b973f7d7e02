// One function's source beside its instructions, with the raw share and the blame of each.
import type { JSX } from "preact";
import { useEffect, useRef, useState } from "preact/hooks";
import { bytes, count, percent, plain, where } from "../format";
import { Ask, Empty, type Props, Share } from "../parts";
import type { Annotation, Instruction, Loop, SourceLine } from "../types";

const ROW = 20;
const LANES = 5;
/** A longer function shows only its blocks with this share, until it is asked for the rest. */
const SHORT = 300;
const WARM = 0.004;

type Key = Pick<Instruction, "file" | "line">;
const isSame = (a: Key | null, b: Key): boolean =>
  a !== null && a.line !== null && a.line === b.line && a.file === b.file;
const offset = (row: Instruction): string => `${row.offset < 0 ? "-" : "+"}0x${Math.abs(row.offset).toString(16)}`;

function remark({ memory, targets, callee_share, is_call }: Instruction): string {
  const pattern = memory?.stride_bytes ? `stride ${memory.stride_bytes}` : memory?.pattern;
  const reach =
    memory?.footprint_bytes &&
    memory.pattern !== "fixed" &&
    `${pattern} over ${bytes(memory.footprint_bytes)} (${memory.fits_in})`;
  const under = callee_share >= 0.001 && is_call && `${percent(callee_share)} of the profile is under it`;
  return [reach, targets.length > 1 && `${targets.length} targets`, under].filter(Boolean).join("; ");
}

/** Jumps from one line to another, the shortest nearest to the code. */
function Arrows({ jumps, lines }: { jumps: [number, number][]; lines: number }): JSX.Element {
  const lanes: [number, number][][] = Array.from({ length: LANES }, () => []);
  const paths = jumps
    .sort((a, b) => Math.abs(a[0] - a[1]) - Math.abs(b[0] - b[1]))
    .flatMap(([from, to]) => {
      const [top, bottom] = [Math.min(from, to), Math.max(from, to)];
      const lane = lanes.findIndex((taken) => taken.every(([start, end]) => end < top || start > bottom));
      lanes[lane]?.push([top, bottom]);
      const [x, start, end] = [30 - 6 * lane, (from + 0.5) * ROW, (to + 0.5) * ROW];
      return lane < 0 ? [] : [`M38 ${start}H${x}V${end}H38m-4 -3l4 3l-4 3`];
    });
  return (
    <svg class="arrows" width={40} height={lines * ROW} aria-hidden="true">
      <path d={paths.join("")} />
    </svg>
  );
}

interface PaneProps {
  annotation: Annotation;
  picked: Key | null;
  pick(key: Key): void;
}

/** Brings a pane's picked line into view, if it is out of it. */
function useReveal(picked: Key | null): { current: HTMLDivElement | null } {
  const pane = useRef<HTMLDivElement>(null);
  useEffect(() => {
    const [box, rows] = [pane.current, [...(pane.current?.querySelectorAll<HTMLElement>(".picked") ?? [])]];
    const isSeen = (row: HTMLElement): boolean =>
      !!box && row.offsetTop > box.scrollTop && row.offsetTop < box.scrollTop + box.clientHeight - 2 * ROW;
    const target = rows.sort((a, b) => Number(b.dataset.blame ?? 0) - Number(a.dataset.blame ?? 0))[0];
    if (box && target && !isSeen(target)) box.scrollTop = target.offsetTop - box.clientHeight / 2;
  }, [picked?.file, picked?.line]);
  return pane;
}

function Heads({ title }: { title: string }): JSX.Element {
  return (
    <div class="line heads">
      <span title="Where interrupts landed">raw</span>
      <span title="The instruction that they waited for. It is inferred.">blame</span>
      <code>{title}</code>
    </div>
  );
}

function Lines({ annotation, picked, pick }: PaneProps): JSX.Element {
  const [lines, pane] = [annotation.overview.lines, useReveal(picked)];
  const show = (line: SourceLine, nth: number): JSX.Element[] => [
    ...(lines[nth - 1]?.file !== line.file
      ? [
          <div key={line.file} class="line title">
            {plain(line.file)}
          </div>,
        ]
      : []),
    <button type="button" key={nth} class={`line ${isSame(picked, line) ? "picked" : ""}`} onClick={() => pick(line)}>
      <span class="raw">{percent(line.raw_share)}</span>
      <Share share={line.blame_share} />
      <small>{line.line}</small>
      <code>{plain(line.text ?? "")}</code>
    </button>,
  ];
  return (
    <div class="scroll listing" ref={pane}>
      <Heads title="source" />
      {lines.flatMap(show)}
      {lines.length === 0 && <Empty>This code has no line tables. Build it with -g.</Empty>}
    </div>
  );
}

function Instructions({ annotation: { overview, rows }, picked, pick }: PaneProps): JSX.Element {
  const [isWhole, setWhole] = useState(rows.length <= SHORT);
  const [pane, lineOf, lines] = [useReveal(picked), new Map<number, number>(), [] as JSX.Element[]];
  overview.blocks.forEach((block, nth) => {
    const first = rows[block.first_row];
    if (!first || (!isWhole && Math.max(block.blame_share, block.raw_share) < WARM)) return;
    const around = first.loop === null ? undefined : overview.loops[first.loop];
    lines.push(
      <div key={`block${nth}`} class="line title">
        <span class="raw">{percent(block.raw_share)}</span>
        <span>{percent(block.blame_share)}</span>
        <code class="code">
          block {nth}
          {around &&
            (around.header === nth
              ? `, starts loop ${first.loop} (${percent(around.blame_share) || "0%"})`
              : `, in loop ${first.loop}`)}
        </code>
      </div>,
    );
    rows.slice(block.first_row, block.end_row).forEach((row, within) => {
      lineOf.set(block.first_row + within, lines.length);
      const marks = `line ${isSame(picked, row) ? "picked" : ""}`;
      lines.push(
        <button
          type="button"
          key={row.address}
          class={marks}
          data-blame={row.blame_share}
          onClick={() => pick(row)}
          title={plain(row.explanation ?? where(row))}
        >
          <span class="raw">{percent(row.raw_share)}</span>
          <Share share={row.blame_share} />
          <small class="code">{offset(row)}</small>
          <code>{plain(row.text)}</code>
          {row.cause && <mark>{row.cause}</mark>}
          <em>{remark(row)}</em>
        </button>,
      );
    });
  });
  const jumps = [...lineOf].flatMap(([row, from]): [number, number][] => {
    const to = lineOf.get(rows[row]?.jumps_to ?? -1);
    return to === undefined ? [] : [[from, to]];
  });
  return (
    <div class="scroll listing" ref={pane}>
      <Heads title="instructions" />
      <div class="body">
        <Arrows jumps={jumps} lines={lines.length} />
        {lines}
      </div>
      {!isWhole && (
        <button type="button" class="more" onClick={() => setWhole(true)}>
          Show the blocks with few samples too
        </button>
      )}
    </div>
  );
}

function Model({ id, of, rows }: { id: number; of: Loop; rows: Instruction[] }): JSX.Element | null {
  const model = of.pipeline;
  const chain = model?.chain.map((link) => `${rows[link.row]?.text} (${link.cycles.toFixed(0)})`).join(" → ");
  return (
    model && (
      <p title={`The chain: ${plain(chain ?? "")} ↻`}>
        <b>Loop {id}</b> by a model of {model.core}: its chain takes {model.latency_cycles.toFixed(1)} cycles a lap, and
        its work {model.throughput_cycles.toFixed(1)}. {model.explanation}{" "}
        {model.limit === "latency" && <code>{plain(chain ?? "")} ↻</code>}
      </p>
    )
  );
}

function Annotated({ annotation }: { annotation: Annotation }): JSX.Element {
  const { overview, rows, warnings } = annotation;
  const culprits = overview.culprits.slice(0, 3).flatMap((row) => rows[row] ?? []);
  const [picked, pick] = useState<Key | null>(rows.reduce((a, b) => (b.blame_share > a.blame_share ? b : a)));
  return (
    <>
      <p class="subject">
        <b title={plain(overview.function)}>{plain(overview.function)}</b>
        <span>
          {percent(overview.function_share)} of the profile itself, {count(overview.function_samples)} samples
        </span>
      </p>
      <div class="verdicts">
        {culprits.map((row) => (
          <p key={row.address}>
            <mark>{row.cause}</mark> <b>{percent(row.blame_share)}</b> <code>{plain(row.text)}</code> {row.explanation}
          </p>
        ))}
        {[overview.reservation, ...warnings].map((text) => text && <p key={text}>{plain(text)}</p>)}
        {overview.loops.map((it, id) => (
          <Model key={id} id={id} of={it} rows={rows} />
        ))}
      </div>
      <div class="panes">
        <Lines annotation={annotation} picked={picked} pick={pick} />
        <Instructions annotation={annotation} picked={picked} pick={pick} />
      </div>
    </>
  );
}

export function Source(props: Props): JSX.Element {
  const subject = props.state.subject;
  return (
    <Ask<Annotation> {...props} resource="annotate" parameters={subject ? { function: subject } : {}}>
      {(annotation) => <Annotated key={annotation.overview.function} annotation={annotation} />}
    </Ask>
  );
}
