// The call tree, and one function's callers and callees.
import type { JSX } from "preact";
import { useMemo, useState } from "preact/hooks";
import { type Branch, byFunction, callees, callers, type Weighed } from "../calls";
import { amounts, percent, plain, searcher, where } from "../format";
import { Empty, Name, type Props, Share, Weigh, Where, walkRows } from "../parts";
import { link } from "../state";

/** A branch starts open if it has this much of the root. */
const OPEN_SHARE = 0.1;
/** Beyond this many, the lightest branches of a function are left out. */
const MOST_BRANCHES = 60;
const MOST_ROWS = 600;
const DEEPEST_INDENT = 30;

interface Row {
  branch: Branch;
  /** The functions on the way to it. */
  key: string;
  indent: number;
  hasSiblings: boolean;
  isOpen: boolean;
}

interface OutlineProps extends Props {
  weighed: Weighed;
  root: Branch;
  title: string;
  hasSelf: boolean;
}

function Outline({ run, state, go, weighed, root, title, hasSelf }: OutlineProps): JSX.Element {
  const [toggled, setToggled] = useState(new Set<string>());
  const [labels, amount, isFound] = [weighed.tree.labels, amounts(run, weighed.weight), searcher(state.search)];
  const rows: Row[] = [];
  const toVisit: Omit<Row, "isOpen">[] = [];
  // Only forks are indented, so that a long chain of calls stays readable.
  const visit = (from: Branch, key: string, indent: number, hasSiblings: boolean): void => {
    const branches = from.branches().slice(0, MOST_BRANCHES);
    const deeper = indent + Number((branches.length > 1 || hasSiblings) && from !== root);
    const shared = { indent: deeper, hasSiblings: branches.length > 1 };
    toVisit.push(...branches.map((branch) => ({ branch, key: `${key}/${branch.id}`, ...shared })).reverse());
  };
  visit(root, "", 0, false);
  for (let row = toVisit.pop(); row && rows.length < MOST_ROWS; row = toVisit.pop()) {
    const isOpen = row.branch.total >= OPEN_SHARE * root.total !== toggled.has(row.key);
    rows.push({ ...row, isOpen });
    if (isOpen) visit(row.branch, row.key, row.indent, row.hasSiblings);
  }
  const toggle = ({ key }: Row): void => setToggled(new Set(toggled.delete(key) ? toggled : toggled.add(key)));

  const show = (row: Row, nth: number): JSX.Element | null => {
    const label = labels[row.branch.id];
    if (!label) return null;
    const key = (event: KeyboardEvent): void => {
      if (event.key === (row.isOpen ? "ArrowLeft" : "ArrowRight") && !event.altKey) toggle(row);
      if (event.key === "Enter") go({ view: "callers", subject: label.function });
    };
    const isMarked = state.view === "tree" && state.search !== "" && isFound(label.function);
    return (
      <tr
        key={row.key}
        tabIndex={nth === 0 ? 0 : -1}
        onKeyDown={key}
        class={`${label.code} ${isMarked ? "marked" : ""}`}
      >
        <td class="number">
          <Share share={row.branch.total / weighed.all} />
        </td>
        <td class="number">{amount(row.branch.total)}</td>
        {hasSelf && <td class="number">{percent(row.branch.self / weighed.all)}</td>}
        <td style={{ paddingLeft: `${14 * Math.min(row.indent, DEEPEST_INDENT)}px` }}>
          <button
            type="button"
            class="twisty"
            tabIndex={-1}
            aria-label="Open or close"
            aria-expanded={row.isOpen}
            disabled={row.branch.branches().length === 0}
            onClick={() => toggle(row)}
          />
          <Name state={state} name={label.function} short={label.short} />
        </td>
        <td>
          <Where state={state} place={label} />
        </td>
      </tr>
    );
  };
  return (
    <div class="scroll">
      <table>
        <thead>
          <tr>
            <th class="number" style={{ width: "84px" }}>
              total
            </th>
            <th style={{ width: "76px" }} />
            {hasSelf && (
              <th class="number" style={{ width: "64px" }}>
                self
              </th>
            )}
            <th>{title}</th>
            <th style={{ width: "26%" }}>where</th>
          </tr>
        </thead>
        <tbody onKeyDown={walkRows}>{rows.map(show)}</tbody>
      </table>
      {rows.length === 0 && <Empty>None.</Empty>}
      {toVisit.length > 0 && <Empty>Close some branches to see the rest.</Empty>}
    </div>
  );
}

function Whole(props: Props & { weighed: Weighed }): JSX.Element {
  const [weighed, inverted] = [props.weighed, props.state.inverted];
  const root = useMemo(() => (inverted ? callers(weighed) : callees(weighed)), [weighed, inverted]);
  const title = inverted ? "function, then who calls it" : "function, then what it calls";
  return <Outline key={title} {...props} root={root} title={title} hasSelf={!inverted} />;
}

export function CallTree(props: Props): JSX.Element {
  return <Weigh {...props}>{(weighed) => <Whole {...props} weighed={weighed} />}</Weigh>;
}

function Around(props: Props & { weighed: Weighed }): JSX.Element {
  const { run, state, weighed } = props;
  const sums = useMemo(() => {
    const all = byFunction(weighed);
    const named = all.filter((sum) => sum.label.function === state.subject).sort((a, b) => b.total - a.total);
    return state.subject ? named[0] : all.sort((a, b) => b.self - a.self)[0];
  }, [weighed, state.subject]);
  const roots = useMemo(() => sums && { up: callers(weighed, sums.id), down: callees(weighed, sums.id) }, [sums]);
  if (!sums || !roots)
    return <Empty>{plain(state.subject)} has none of this weight in the chosen time and threads.</Empty>;
  const amount = amounts(run, weighed.weight);
  return (
    <>
      <p class="subject">
        <b title={plain(sums.label.function)}>{plain(sums.label.short)}</b>
        <span>
          total {percent(sums.total / weighed.all)} ({amount(sums.total)}), self{" "}
          {percent(sums.self / weighed.all) || "0"}
        </span>
        <a href={link({ ...state, view: "source", subject: sums.label.function })}>
          {plain(where(sums.label)) || "source"} →
        </a>
      </p>
      <div class="panes" key={sums.id}>
        <Outline {...props} root={roots.up} title="who calls it" hasSelf={false} />
        <Outline {...props} root={roots.down} title="what it calls" hasSelf={true} />
      </div>
    </>
  );
}

export function Callers(props: Props): JSX.Element {
  return <Weigh {...props}>{(weighed) => <Around {...props} weighed={weighed} />}</Weigh>;
}
