// Small pieces that many views use.
import type { ComponentChildren, JSX } from "preact";
import { useState } from "preact/hooks";
import { type Weighed, weigh } from "./calls";
import { isOffline, json, type Loaded, type Parameters, parametersOf, useLoaded } from "./data";
import { percent, plain, where } from "./format";
import { type Go, link, type State } from "./state";
import type { Place, Run } from "./types";

export interface Props {
  run: Run;
  state: State;
  go: Go;
}

export function Empty({ children }: { children: ComponentChildren }): JSX.Element {
  return <p class="empty">{children}</p>;
}

export function NeedsHeap(): JSX.Element {
  return (
    <Empty>
      This recording has no allocations. Record them with <code>whyslow --heap PROGRAM</code>.
    </Empty>
  );
}

export function Await<T>({ of, children }: { of: Loaded<T>; children: (value: T) => JSX.Element }): JSX.Element {
  return (
    <div class="result" aria-busy={of.busy}>
      {of.value !== undefined ? children(of.value) : <Empty>{of.error ? plain(of.error) : "Working…"}</Empty>}
    </div>
  );
}

interface AskProps<T> extends Props {
  resource: string;
  parameters?: Parameters;
  children: (value: T) => JSX.Element;
}

/** A result that does not add up from cells, so that an offline file has it for the whole run only. */
export function Ask<T>({ state, resource, parameters, children }: AskProps<T>): JSX.Element {
  const all = { ...parametersOf(state), ...parameters };
  const loaded = useLoaded([resource, all], () => json<T>(resource, all));
  return (
    <>
      {isOffline && (state.range || state.tids.length > 0) && (
        <p class="notice">
          This is for the whole run: an offline file cannot filter it, but <code>whyslow view</code> can.
        </p>
      )}
      <Await of={loaded}>{children}</Await>
    </>
  );
}

/** The call tree, weighted and filtered as the state says. */
export function Weigh({ run, state, children }: Props & { children: (value: Weighed) => JSX.Element }): JSX.Element {
  const loaded = useLoaded([state.weight, state.range, state.tids], () => weigh(run, state.weight, state));
  if (state.weight === "bytes" && run.summary.heap === null) return <NeedsHeap />;
  const nothing = <Empty>Nothing has this weight in the chosen time and threads.</Empty>;
  return <Await of={loaded}>{(weighed) => (weighed.all > 0 ? children(weighed) : nothing)}</Await>;
}

/** A view that has several parts, of which one is shown. */
export function Choice({
  parts,
  note,
  ...props
}: Props & { parts: Record<string, (props: Props) => JSX.Element>; note?: string | false }): JSX.Element {
  const [chosen, choose] = useState(0);
  const Shown = Object.values(parts)[chosen];
  return (
    <>
      <p class="subject">
        {Object.keys(parts).map((title, nth) => (
          <button key={title} type="button" aria-pressed={nth === chosen} onClick={() => choose(nth)}>
            {title}
          </button>
        ))}
        {note && <span>{note}</span>}
      </p>
      {Shown && <Shown {...props} />}
    </>
  );
}

/** A share, on a bar of that length. */
export function Share({ share, inferred = false }: { share: number; inferred?: boolean }): JSX.Element {
  return (
    <span class="share" style={{ "--share": `${100 * share}%` }} title={inferred ? "Mostly inferred" : undefined}>
      {inferred && "~"}
      {percent(share)}
    </span>
  );
}

/** A function's name, which leads to its callers and callees. */
export function Name({ state, name, short }: { state: State; name: string; short?: string }): JSX.Element {
  return (
    <a class="name" tabIndex={-1} href={link({ ...state, view: "callers", subject: name })} title={plain(name)}>
      {plain(short ?? name)}
    </a>
  );
}

/** A file and line, which lead to the source. */
export function Where({ state, place }: { state: State; place: Place }): JSX.Element {
  const href = link({ ...state, view: "source", subject: place.function });
  return (
    <a class="where" tabIndex={-1} href={href} title={plain(place.file ?? "")}>
      {plain(where(place))}
    </a>
  );
}

/** Moves the focus between a table's rows by the arrow keys. */
export function walkRows(event: KeyboardEvent): void {
  const row = (event.target as HTMLElement).closest("tr");
  const next = { ArrowDown: row?.nextElementSibling, ArrowUp: row?.previousElementSibling }[event.key];
  if (next instanceof HTMLElement) {
    event.preventDefault();
    next.focus();
  }
}
