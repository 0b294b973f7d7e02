// CPU time by line of the user's own code, by any line, and by module.
import type { JSX } from "preact";
import { amounts } from "../format";
import { Ask, Choice, type Props, Share } from "../parts";
import { type Column, numbers, Table } from "../table";
import type { LineRow, ModuleRow, OwnRow } from "../types";
import { placeColumns } from "./lists";

interface ListProps<R> extends Props {
  resource: string;
  columns: Column<R>[];
}

function List<R extends LineRow | ModuleRow>({ columns, ...props }: ListProps<R>): JSX.Element {
  const share: Column<R> = {
    title: "self",
    value: (row) => row.self,
    show: (row) => <Share share={row.self_share} inferred={row.inferred_self_share > row.self_share / 2} />,
    width: 96,
    numeric: true,
  };
  const all = [share, numbers<R>("CPU", (row) => row.self, amounts(props.run, "cpu")), ...columns];
  return (
    <Ask<R[]> key={props.resource} {...props}>
      {(rows) => <Table rows={rows} columns={all} search={props.state.search} empty="No samples." />}
    </Ask>
  );
}

function lineColumns<R extends LineRow>(props: Props): Column<R>[] {
  return [...placeColumns<R>(props.state), { title: "source", value: (row) => row.source }];
}

function Own(props: Props): JSX.Element {
  const callee: Column<OwnRow> = { title: "mostly in", value: (row) => row.mostly_in, width: 220 };
  return <List {...props} resource="own" columns={[...lineColumns<OwnRow>(props), callee]} />;
}

function All(props: Props): JSX.Element {
  return <List {...props} resource="lines" columns={lineColumns<LineRow>(props)} />;
}

function Modules(props: Props): JSX.Element {
  const columns: Column<ModuleRow>[] = [
    { title: "module", value: (row) => row.module, width: 260 },
    { title: "path", value: (row) => row.path },
  ];
  return <List {...props} resource="modules" columns={columns} />;
}

export function Lines(props: Props): JSX.Element {
  return <Choice {...props} parts={{ "Your code": Own, "All lines": All, Modules }} />;
}
