// What the CPU's own counters say: of functions, loads, cache lines, branches and blocks.
import type { JSX } from "preact";
import { count, percent } from "../format";
import { Ask, Choice, Name, type Props } from "../parts";
import { type Column, numbers, Table } from "../table";
import type { BlockRow, BranchRow, CacheLine, MemoryRow, UarchRow } from "../types";
import { placeColumns } from "./lists";

interface ListProps<R> extends Props {
  resource: string;
  /** The flags that record its data. */
  flags: string;
  columns: Column<R>[];
}

/** A CPU gives only some of the columns, and the others are left out. */
function List<R>({ flags, columns, ...props }: ListProps<R>): JSX.Element {
  const empty = (
    <>
      This needs hardware counters. Where there are some, record with <code>whyslow record {flags} PROGRAM</code>.
      {props.state.range && " A processor trace has only totals for the whole run: clear the range to see them."}
    </>
  );
  const known = (rows: R[]): Column<R>[] => columns.filter((it) => rows.some((row) => it.value(row) !== null));
  return (
    <Ask<R[]> key={props.resource} {...props}>
      {(rows) => <Table rows={rows} columns={known(rows)} search={props.state.search} empty={empty} />}
    </Ask>
  );
}

function address<R>(title: string, value: (row: R) => string): Column<R> {
  return { title, value, width: 150 };
}

function Functions(props: Props): JSX.Element {
  const columns: Column<UarchRow>[] = [
    numbers("cycles", (row) => row.cycles, count),
    numbers(
      "IPC",
      (row) => row.ipc,
      (ipc) => ipc.toFixed(2),
    ),
    numbers("mispredicts", (row) => row.branch_miss_rate, percent),
    numbers("cache misses", (row) => row.cache_miss_rate, percent),
    numbers("frontend", (row) => row.frontend_bound, percent),
    numbers("bad speculation", (row) => row.bad_speculation, percent),
    numbers("backend", (row) => row.backend_bound, percent),
    numbers("retiring", (row) => row.retiring, percent),
    {
      title: "function",
      value: (row) => row.function,
      show: (row) => <Name state={props.state} name={row.function} />,
    },
    { title: "module", value: (row) => row.module, width: 160 },
  ];
  return (
    <List {...props} resource="uarch" flags="--event '{cycles,instructions}' --event top-down" columns={columns} />
  );
}

function accesses<R extends MemoryRow | CacheLine>(): Column<R>[] {
  return [
    numbers("samples", (row) => row.samples, count),
    numbers("stores", (row) => row.stores, count),
    numbers("contended", (row) => row.contended, count),
    numbers("cycles each", (row) => row.latency_cycles, count),
  ];
}

function Memory(props: Props): JSX.Element {
  const level: Column<MemoryRow> = { title: "served by", value: (row) => row.level, width: 120 };
  const columns = [...accesses<MemoryRow>(), level, ...placeColumns<MemoryRow>(props.state)];
  return <List {...props} resource="memory" flags="--event mem-loads" columns={columns} />;
}

function CacheLines(props: Props): JSX.Element {
  const columns: Column<CacheLine>[] = [
    ...accesses<CacheLine>(),
    numbers("threads", (row) => row.threads, String),
    numbers("offsets", (row) => row.offsets, String),
    address("cache line", (row) => row.address),
    ...placeColumns<CacheLine>(props.state),
  ];
  return <List {...props} resource="cache-lines" flags="--event mem-loads" columns={columns} />;
}

function Branches(props: Props): JSX.Element {
  const columns: Column<BranchRow>[] = [
    numbers("taken", (row) => row.count, count),
    numbers("missed", (row) => row.mispredicted, count),
    numbers("rate", (row) => row.mispredict_rate, percent),
    address("from", (row) => row.from),
    address("to", (row) => row.to),
    ...placeColumns<BranchRow>(props.state),
  ];
  return <List {...props} resource="branches" flags="--event last-branches" columns={columns} />;
}

function Blocks(props: Props): JSX.Element {
  const columns: Column<BlockRow>[] = [
    numbers("runs", (row) => row.count, count),
    numbers("cycles", (row) => row.cycles, count),
    numbers("median", (row) => row.median_cycles, String),
    numbers("first", (row) => row.first_cycles, String),
    numbers("with others", (row) => row.shared_cycles, count),
    address("from", (row) => row.from),
    address("to", (row) => row.to),
    ...placeColumns<BlockRow>(props.state),
  ];
  return <List {...props} resource="blocks" flags="--event last-branches" columns={columns} />;
}

export function Counters(props: Props): JSX.Element {
  return <Choice {...props} parts={{ Functions, Memory, "Cache lines": CacheLines, Branches, Blocks }} />;
}
