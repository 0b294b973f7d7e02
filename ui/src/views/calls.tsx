// Traced functions, and for the one that is picked its histogram and slowest calls.
import type { JSX } from "preact";
import { count, percent, plain, time } from "../format";
import { Ask, Empty, type Props } from "../parts";
import { link } from "../state";
import { type Column, numbers, Table } from "../table";
import { snap } from "../timeline";
import type { CallsRow, SlowCall } from "../types";

/** Heights are logarithmic, so that one slow call in a million shows. */
function Histogram({ row }: { row: CallsRow }): JSX.Element {
  const counts = new Map(Object.entries(row.histogram).map(([limit, calls]) => [Math.log2(Number(limit)), calls ?? 0]));
  const [first, most] = [Math.min(...counts.keys()), Math.max(...counts.values())];
  const powers = Array.from({ length: Math.max(0, Math.max(...counts.keys()) - first + 1) }, (_, nth) => first + nth);
  const every = Math.ceil(powers.length / 7);
  return (
    <div class="histogram" role="img" aria-label="Calls by duration, on logarithmic scales">
      {powers.map((power, nth) => (
        <div key={power} title={`${count(counts.get(power) ?? 0)} calls up to ${time(2 ** power)}`}>
          <i style={{ height: `${(100 * Math.log1p(counts.get(power) ?? 0)) / Math.log1p(most)}%` }} />
          <small>{nth % every === 0 && `≤${time(2 ** power)}`}</small>
        </div>
      ))}
    </div>
  );
}

function doing(call: SlowCall): string {
  const states = {
    running: call.running_ns,
    queued: call.runnable_ns,
    [`blocked (${call.reason ?? "briefly"})`]: call.blocked_ns,
  };
  const all = call.running_ns + call.runnable_ns + call.blocked_ns;
  const notable = Object.entries(states).filter(([, nanos]) => nanos > all / 10);
  return notable.map(([state, nanos]) => `${percent(nanos / all)} ${state}`).join(", ");
}

function Details({ run, state, row }: Props & { row: CallsRow }): JSX.Element {
  const inside = (call: SlowCall): string =>
    link({
      ...state,
      view: "flame",
      weight: "wall",
      zoom: [],
      tids: [call.tid],
      range: snap(run, [call.start_ns, call.end_ns]),
    });
  return (
    <div class="scroll details">
      <b>{plain(row.function)}</b>
      <Histogram row={row} />
      {row.slowest.map((call) => (
        <p key={call.start_ns}>
          <a href={inside(call)}>
            {time(call.duration_ns)} at {time(call.start_ns)}
          </a>{" "}
          in thread {call.tid}: {doing(call)}
          {call.mostly_in && call.mostly_in !== row.function && `, mostly in ${plain(call.mostly_in)}`}
        </p>
      ))}
    </div>
  );
}

export function Calls(props: Props): JSX.Element {
  const { state, go } = props;
  const timed = (title: string, value: (row: CallsRow) => number | null): Column<CallsRow> => ({
    ...numbers(title, value, time),
    show: (row) =>
      value(row) === null ? "" : `${row.too_short && title !== "max" ? "~" : ""}${time(value(row) ?? 0)}`,
  });
  const name = (row: CallsRow): JSX.Element => (
    <a class="name" tabIndex={-1} href={link({ ...state, subject: row.function })} title={plain(row.function)}>
      {plain(row.function)} <span class="where">{row.skipped && `not traced: ${row.skipped}`}</span>
    </a>
  );
  const columns: Column<CallsRow>[] = [
    numbers("calls", (row) => row.calls, count),
    timed("total", (row) => row.total_ns),
    timed("self", (row) => row.self_ns),
    timed("p50", (row) => row.p50_ns),
    timed("p99", (row) => row.p99_ns),
    timed("max", (row) => row.max_ns),
    { title: "function", value: (row) => row.function, show: name },
  ];
  const show = ({ rows, warnings }: { rows: CallsRow[]; warnings: string[] }): JSX.Element => {
    const picked = rows.find((row) => row.function === state.subject) ?? rows[0];
    if (!picked)
      return <Empty>{plain(warnings.join(" ") || "No function was traced: see the notes under Findings.")}</Empty>;
    return (
      <>
        <div class="panes">
          <Table
            rows={rows}
            columns={columns}
            search={state.search}
            empty=""
            open={(row) => go({ subject: row.function })}
          />
          <Details {...props} row={picked} />
        </div>
        <div class="verdicts">
          {warnings.map((text) => (
            <p class="note" key={text}>
              {plain(text)}
            </p>
          ))}
        </div>
      </>
    );
  };
  return (
    <Ask<{ rows: CallsRow[]; warnings: string[] }> {...props} resource="calls">
      {show}
    </Ask>
  );
}
