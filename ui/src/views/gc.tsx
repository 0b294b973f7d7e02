// Pauses for garbage collection, and the objects that live through them.
import type { JSX } from "preact";
import { bytes, count, time } from "../format";
import { Ask, Choice, NeedsHeap, type Props } from "../parts";
import { link, type State } from "../state";
import { type Column, numbers, Table } from "../table";
import { snap } from "../timeline";
import type { HeapRow, Pause } from "../types";
import { placeColumns } from "./lists";

function Pauses(props: Props): JSX.Element {
  const { run, state, go } = props;
  const inside = (row: Pause): Partial<State> => {
    const range = snap(run, [row.start_ns, row.start_ns + row.pause_ns]);
    return { view: "flame", weight: "wall", range, search: "", zoom: [] };
  };
  const at = (row: Pause): JSX.Element => <a href={link({ ...state, ...inside(row) })}>{time(row.start_ns)}</a>;
  const columns: Column<Pause>[] = [
    numbers("paused", (row) => row.pause_ns, time),
    numbers("times", (row) => row.count, count),
    { ...numbers<Pause>("at", (row) => row.start_ns, time), show: at },
    numbers("before", (row) => row.before_bytes, bytes),
    numbers("after", (row) => row.after_bytes, bytes),
    numbers("promoted", (row) => row.promoted_bytes, bytes),
    { title: "generation", value: (row) => row.generation, width: 130 },
    { title: "cause", value: (row) => row.cause },
    numbers("pid", (row) => row.pid, String),
  ];
  const empty = "No garbage collection was seen.";
  return (
    <Ask<Pause[]> {...props} resource="gc">
      {(rows) => (
        <Table rows={rows} columns={columns} search={state.search} empty={empty} open={(row) => go(inside(row))} />
      )}
    </Ask>
  );
}

function Survivors(props: Props): JSX.Element {
  if (props.run.summary.heap === null) return <NeedsHeap />;
  const columns: Column<HeapRow>[] = [
    numbers("survived", (row) => row.survived_bytes, bytes),
    numbers("of", (row) => row.bytes, bytes),
    { title: "type", value: (row) => row.type },
    ...placeColumns<HeapRow>({ ...props.state, weight: "bytes" }),
  ];
  const empty = "No sampled object was seen to live through a collection.";
  return (
    <Ask<HeapRow[]> {...props} resource="survivors">
      {(rows) => <Table rows={rows} columns={columns} search={props.state.search} empty={empty} />}
    </Ask>
  );
}

export function Gc(props: Props): JSX.Element {
  const { gc_pause_ns, gc_share } = props.run.summary;
  const note =
    gc_pause_ns !== null && `In the whole run: ${time(gc_pause_ns)}, or ${Math.round(100 * (gc_share ?? 0))}%.`;
  return <Choice {...props} parts={{ Pauses, "What survives": Survivors }} note={note} />;
}
