// What changed since the baselines: a differential flame graph, and the functions that differ beyond noise.
import type { JSX } from "preact";
import { json, useLoaded } from "../data";
import { amounts, plain } from "../format";
import { Await, Empty, Name, type Props, Where } from "../parts";
import { type Column, numbers, Table } from "../table";
import type { Changes as Compared, DiffRow } from "../types";

const ROW = 19;
const TRENDS = ["shrank", "steady", "grew"];

function Comparison({ run, state, go, changes }: Props & { changes: Compared }): JSX.Element {
  const amount = amounts(run, changes.weight);
  const signed = (value: number): string => `${value < 0 ? "−" : "+"}${amount(Math.abs(value))}`;
  const span = ([before, after]: [number, number]): string => `${amount(before)} → ${amount(after)}`;
  const picked = changes.frames[state.changed[0] ?? -1];
  const [from, scale] = [picked?.x ?? 0, 1 / (picked?.width ?? 1)];
  const boxes = changes.frames.map((frame, nth) => {
    const left = Math.max(0, (frame.x - from) * scale);
    const width = Math.min(1, (frame.x + frame.width - from) * scale) - left;
    return (
      width > 0.0005 && (
        <button
          type="button"
          key={nth}
          class={TRENDS[frame.trend + 1]}
          style={{ left: `${100 * left}%`, width: `${100 * width}%`, top: `${frame.depth * ROW}px` }}
          title={`${plain(frame.function)}\nself ${span(frame.own)}\ntotal ${span(frame.total)}`}
          onClick={() => go({ changed: frame === picked ? [] : [nth] })}
        >
          {plain(frame.short)} {frame.trend !== 0 && signed(frame.own[1] - frame.own[0])}
        </button>
      )
    );
  });
  const columns: Column<DiffRow>[] = [
    numbers("change", (row) => row.after - row.before, signed),
    numbers("at least", (row) => (row.change_low > 0 ? row.change_low : row.change_high), signed),
    numbers("before", (row) => row.before, amount),
    numbers("after", (row) => row.after, amount),
    { title: "function", value: (row) => row.function, show: (row) => <Name state={state} name={row.function} /> },
    { title: "where", value: (row) => row.file ?? "", show: (row) => <Where state={state} place={row} /> },
  ];
  return (
    <>
      {(state.range || state.tids.length > 0) && (
        <p class="notice">This compares whole runs, whatever is chosen above.</p>
      )}
      <div class="scroll changes">{boxes}</div>
      <footer>
        <output>Each box is as wide as on its costlier side.</output>
        <span class="swatch grew">grew</span>
        <span class="swatch shrank">shrank</span>
      </footer>
      <Table
        rows={changes.functions}
        columns={columns}
        search={state.search}
        empty="No change stands out from the noise."
      />
    </>
  );
}

export function Changes(props: Props): JSX.Element {
  const loaded = useLoaded("changes", () => json<Compared | null>("changes"));
  const none = (
    <Empty>
      To compare with an earlier recording, add <code>--baseline FILE</code>.
    </Empty>
  );
  return <Await of={loaded}>{(changes) => (changes ? <Comparison {...props} changes={changes} /> : none)}</Await>;
}
