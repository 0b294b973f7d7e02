// A table that can be sorted by any column, and walked by the keyboard.
import type { ComponentChildren, JSX } from "preact";
import { useMemo, useState } from "preact/hooks";
import { count, plain, searcher } from "./format";
import { Empty, walkRows } from "./parts";

export interface Column<R> {
  title: string;
  /** What it sorts by. Text is also what a search looks in. */
  value(row: R): number | string | null;
  show?(row: R): ComponentChildren;
  /** In pixels. A column without one shares the room that is left. */
  width?: number;
  numeric?: boolean;
}

interface TableProps<R> {
  rows: R[];
  columns: Column<R>[];
  search: string;
  empty: ComponentChildren;
  /** What Enter on a row does. */
  open?(row: R): void;
}

const PAGE = 100;
/** The server sends no more. */
const MOST_ROWS = 5000;

/** A column of numbers. None and zero are left blank, so that the eye finds the rest. */
export function numbers<R>(
  title: string,
  value: (row: R) => number | null,
  write: (value: number) => string,
): Column<R> {
  return {
    title,
    value,
    show: (row) => (value(row) ? write(value(row) ?? 0) : ""),
    width: write === count ? 112 : 92,
    numeric: true,
  };
}

export function Table<R>({ rows, columns, search, empty, open }: TableProps<R>): JSX.Element {
  const [sort, setSort] = useState<{ nth: number; sign: number } | null>(null);
  const [length, setLength] = useState(PAGE);
  const sorted = useMemo(() => {
    const [matches, by] = [searcher(search), sort && columns[sort.nth]];
    const found = (row: R): boolean => columns.some((it) => !it.numeric && matches(String(it.value(row) ?? "")));
    const kept = search ? rows.filter(found) : [...rows];
    const order = (a: R, b: R): number => {
      const [left, right] = [by?.value(a) ?? "", by?.value(b) ?? ""];
      return by?.numeric ? Number(left) - Number(right) : String(left).localeCompare(String(right));
    };
    return sort ? kept.sort((a, b) => sort.sign * order(a, b)) : kept;
  }, [rows, search, sort]);
  const cut =
    rows.length === MOST_ROWS && ` Only the first ${count(MOST_ROWS)} rows are here: \`whyslow report\` has all.`;
  if (sorted.length === 0)
    return (
      <Empty>
        {rows.length > 0 ? "Nothing matches the search." : empty}
        {cut}
      </Empty>
    );

  const heading = (column: Column<R>, nth: number): JSX.Element => {
    const sign = sort?.nth === nth ? sort.sign : 0;
    const order = sign === 0 ? "none" : sign > 0 ? "ascending" : "descending";
    return (
      <th
        key={nth}
        class={column.numeric ? "number" : ""}
        style={{ width: column.width && `${column.width}px` }}
        aria-sort={order}
      >
        <button type="button" onClick={() => setSort({ nth, sign: sign === 0 ? (column.numeric ? -1 : 1) : -sign })}>
          {column.title}
        </button>
      </th>
    );
  };
  return (
    <div class="scroll">
      <table>
        <thead>
          <tr>{columns.map(heading)}</tr>
        </thead>
        <tbody onKeyDown={walkRows}>
          {sorted.slice(0, length).map((row, nth) => (
            <tr key={nth} tabIndex={nth === 0 ? 0 : -1} onKeyDown={(event) => event.key === "Enter" && open?.(row)}>
              {columns.map((column, nth) => (
                <td key={nth} class={column.numeric ? "number" : ""}>
                  {column.show ? column.show(row) : plain(String(column.value(row) ?? ""))}
                </td>
              ))}
            </tr>
          ))}
        </tbody>
      </table>
      {sorted.length > length && (
        <button type="button" class="more" onClick={() => setLength(length * 4)}>
          Show more of the {sorted.length.toLocaleString("en-US")} rows
        </button>
      )}
      {cut && <p class="notice">{cut}</p>}
    </div>
  );
}
