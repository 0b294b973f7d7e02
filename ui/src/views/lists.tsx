// The views that are tables.
import type { JSX } from "preact";
import { useMemo } from "preact/hooks";
import { byFunction, type Sums, type Weighed } from "../calls";
import { amounts, bytes, count, plain, time, where } from "../format";
import { Ask, Choice, Name, NeedsHeap, type Props, Share, Weigh, Where } from "../parts";
import { link, type State } from "../state";
import { type Column, numbers, Table } from "../table";
import { snap } from "../timeline";
import type { Deadlock, HeapRow, Lock, Place, Stall, ThreadRow, Wait } from "../types";

export function placeColumns<R extends Place>(state: State, title = "function"): Column<R>[] {
  return [
    { title, value: (row) => row.function, show: (row) => <Name state={state} name={row.function} /> },
    { title: "where", value: where, show: (row) => <Where state={state} place={row} />, width: 220 },
  ];
}

function Functions({ run, state, go, weighed }: Props & { weighed: Weighed }): JSX.Element {
  const rows = useMemo(() => byFunction(weighed).sort((a, b) => b.self - a.self || b.total - a.total), [weighed]);
  const share = (title: "self" | "total"): Column<Sums> => ({
    title,
    value: (row) => row[title],
    show: (row) => <Share share={row[title] / weighed.all} inferred={row.inferred[title] > row[title] / 2} />,
    width: 96,
    numeric: true,
  });
  const name = ({ label }: Sums): JSX.Element => <Name state={state} name={label.function} short={label.short} />;
  const columns: Column<Sums>[] = [
    share("self"),
    numbers("", (row) => row.self, amounts(run, weighed.weight)),
    share("total"),
    numbers("", (row) => row.total, amounts(run, weighed.weight)),
    { title: "function", value: (row) => row.label.function, show: name },
    {
      title: "where",
      value: (row) => where(row.label),
      show: (row) => <Where state={state} place={row.label} />,
      width: 240,
    },
    { title: "module", value: (row) => row.label.module, width: 160 },
  ];
  const open = (row: Sums): void => go({ view: "callers", subject: row.label.function });
  return <Table rows={rows} columns={columns} search={state.search} empty="No samples." open={open} />;
}

export function Hotspots(props: Props): JSX.Element {
  return <Weigh {...props}>{(weighed) => <Functions {...props} weighed={weighed} />}</Weigh>;
}

export function Threads(props: Props): JSX.Element {
  const { state, go } = props;
  const life = (row: ThreadRow): JSX.Element => (
    <span class="life">
      <i style={{ flex: row.running_ns / row.wall_ns, background: "var(--running)" }} />
      <i style={{ flex: row.runnable_ns / row.wall_ns, background: "var(--runnable)" }} />
      <i style={{ flex: row.blocked_ns / row.wall_ns, background: `var(--${row.reason ?? "other"})` }} />
    </span>
  );
  const pick = (row: ThreadRow): JSX.Element => (
    <a class="name" tabIndex={-1} href={link({ ...state, view: "flame", tids: [row.tid], weight: "wall", search: "" })}>
      {plain(row.name)}
    </a>
  );
  const columns: Column<ThreadRow>[] = [
    { title: "thread", value: (row) => row.name, show: pick, width: 170 },
    numbers("tid", (row) => row.tid, String),
    numbers("pid", (row) => row.pid, String),
    numbers("running", (row) => row.running_ns, time),
    numbers("queued", (row) => row.runnable_ns, time),
    numbers("blocked", (row) => row.blocked_ns, time),
    numbers("switches", (row) => row.switches, count),
    { title: "mostly on", value: (row) => row.reason, width: 100 },
    { title: "its life", value: (row) => row.running_ns / row.wall_ns, show: life, numeric: true },
  ];
  const open = (row: ThreadRow): void => go({ tids: [row.tid] });
  return (
    <Ask<ThreadRow[]> {...props} resource="threads">
      {(rows) => <Table rows={rows} columns={columns} search={state.search} empty="No threads." open={open} />}
    </Ask>
  );
}

function waited<R extends Wait | Lock>(): Column<R>[] {
  const show = (row: R): string => `${row.estimated_ns > row.wait_ns / 2 ? "~" : ""}${time(row.wait_ns)}`;
  return [
    { ...numbers<R>("blocked", (row) => row.wait_ns, time), show },
    numbers("times", (row) => row.count, count),
    numbers("threads", (row) => row.threads, count),
  ];
}

export function Waits(props: Props): JSX.Element {
  const state: State = { ...props.state, weight: "wait" };
  const columns: Column<Wait>[] = [
    ...waited<Wait>(),
    { title: "reason", value: (row) => row.reason, width: 84 },
    ...placeColumns<Wait>(state),
    { title: "on", value: (row) => [row.primitive ?? row.call, row.object].join(" ") },
  ];
  const open = (row: Wait): void => props.go({ view: "callers", subject: row.function, weight: "wait" });
  return (
    <Ask<Wait[]> {...props} resource="waits">
      {(rows) => (
        <Table rows={rows} columns={columns} search={state.search} empty="No thread was blocked." open={open} />
      )}
    </Ask>
  );
}

function Stuck({ row }: { row: Deadlock }): JSX.Element {
  const stack = row.stack.slice(
    Math.max(
      0,
      row.stack.findIndex((place) => place.function === row.function),
    ),
  );
  const holder = row.holder_tid === null ? "a thread" : `thread ${row.holder_tid}`;
  return (
    <div class="stuck">
      <b>
        {row.basis === "inferred" ? "Probable deadlock" : "Deadlock"} {row.deadlock}:
      </b>{" "}
      thread {row.tid} ({plain(row.thread)}) waits for {plain(row.lock ?? `${holder} to end`)}
      {row.lock !== null && row.holder_tid !== null && `, held by ${holder}`}
      <pre>{stack.slice(0, 4).map((place) => `${plain(place.function)}  ${plain(where(place))}\n`)}</pre>
    </div>
  );
}

export function Locks(props: Props): JSX.Element {
  const state: State = { ...props.state, weight: "wait" };
  const holder = (row: Lock): JSX.Element => (
    <>
      {row.holder_basis === "inferred" && "probably "}
      {row.holder === null ? "not known" : <Name state={{ ...state, weight: "wall" }} name={row.holder} />}
      {row.holder_reason && `, blocked (${row.holder_reason})`}
    </>
  );
  const columns: Column<Lock>[] = [
    ...waited<Lock>(),
    { title: "lock", value: (row) => `${row.primitive ?? ""} ${row.lock}`, width: 190 },
    ...placeColumns<Lock>(state, "waiting in"),
    { title: "its holder was in", value: (row) => row.holder, show: holder },
  ];
  return (
    <Ask<{ locks: Lock[]; deadlocks: Deadlock[] }> {...props} resource="locks">
      {({ locks, deadlocks }) => (
        <>
          {deadlocks.length > 0 && (
            <div class="scroll deadlocks">
              {deadlocks.map((row) => (
                <Stuck key={row.tid} row={row} />
              ))}
            </div>
          )}
          <Table rows={locks} columns={columns} search={state.search} empty="No thread waited for a lock." />
        </>
      )}
    </Ask>
  );
}

export function Stalls(props: Props): JSX.Element {
  const { run, state, go } = props;
  const inside = (row: Stall): Partial<State> => {
    const range = snap(run, [row.start_ns, row.start_ns + row.duration_ns]);
    return { view: "flame", weight: "wall", range, tids: [row.tid], search: "", zoom: [] };
  };
  const at = (row: Stall): JSX.Element => <a href={link({ ...state, ...inside(row) })}>{time(row.start_ns)}</a>;
  const detail = (row: Stall): string | null => row.reason ?? row.generation;
  const columns: Column<Stall>[] = [
    numbers("stalled", (row) => row.duration_ns, time),
    { ...numbers<Stall>("at", (row) => row.start_ns, time), show: at },
    numbers("usually", (row) => row.usual_ns, time),
    { title: "cause", value: (row) => `${row.cause}${detail(row) ? ` (${detail(row)})` : ""}`, width: 140 },
    ...placeColumns<Stall>({ ...state, weight: "wall" }),
    { title: "thread", value: (row) => `${row.thread} ${row.tid}`, width: 190 },
  ];
  const empty = "No event loop stayed away from its wait for 100 ms or more.";
  return (
    <Ask<Stall[]> {...props} resource="stalls">
      {(rows) => (
        <Table rows={rows} columns={columns} search={state.search} empty={empty} open={(row) => go(inside(row))} />
      )}
    </Ask>
  );
}

function Allocations({ resource, ...props }: Props & { resource: string }): JSX.Element {
  const state: State = { ...props.state, weight: "bytes" };
  const columns: Column<HeapRow>[] = [
    numbers("bytes", (row) => row.bytes, bytes),
    numbers("calls", (row) => row.calls, count),
    numbers("at peak", (row) => row.peak_bytes, bytes),
    numbers("never freed", (row) => row.leaked_bytes, bytes),
    numbers("short-lived", (row) => row.short_lived, count),
    { title: "type", value: (row) => row.type },
    ...(resource === "heap" ? placeColumns<HeapRow>(state) : []),
  ];
  return (
    <Ask<HeapRow[]> {...props} resource={resource}>
      {(rows) => <Table rows={rows} columns={columns} search={state.search} empty="Nothing was allocated." />}
    </Ask>
  );
}

const HEAP_PARTS = {
  "By site": (props: Props) => <Allocations {...props} resource="heap" />,
  "By type": (props: Props) => <Allocations {...props} resource="types" />,
};

export function Heap(props: Props): JSX.Element {
  if (props.run.summary.heap === null) return <NeedsHeap />;
  const note = props.run.summary.heap === "sampled" && "Sampled, so figures below a few megabytes are rough.";
  return <Choice {...props} parts={HEAP_PARTS} note={note} />;
}
