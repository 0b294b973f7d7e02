// The page: a heading, the timeline, and one view.
import { type JSX, render } from "preact";
import { useEffect, useRef, useState } from "preact/hooks";
import { prepare } from "./calls";
import { isOffline, json } from "./data";
import { count, plain, time } from "./format";
import { Empty, type Props } from "./parts";
import { link, useLocation } from "./state";
import { Timeline } from "./timeline";
import type { Run, Weight } from "./types";
import { VIEWS } from "./views";

const WEIGHT_NAMES: Record<Weight, string> = { cpu: "CPU", wait: "Wait", wall: "Wall", bytes: "Bytes" };
const KEYS = [
  ["1 … 9, 0, [ ]", "choose a view"],
  ["/", "search"],
  ["w", "next weight"],
  ["i", "invert the flame graph or the tree"],
  ["t", "hide or show the timeline"],
  ["d", "light or dark"],
  ["Esc", "clear the search, then the zoom, then the filters"],
  ["arrows, Enter", "move in a table, a tree or the flame graph, and open"],
  ["+ − ← →", "in the timeline: narrow, widen and move the range"],
  ["Alt ← →", "back and forward"],
];

const darkness = matchMedia("(prefers-color-scheme: dark)");

function setDark(isDark: boolean): void {
  document.documentElement.dataset.theme = isDark ? "dark" : "light";
}

function toggleTheme(): void {
  setDark(document.documentElement.dataset.theme !== "dark");
}

function Heading({ run, state, go, help, children }: Props & { help(): void; children: JSX.Element }): JSX.Element {
  const { command, wall_ns, cpu_ns, samples, lost_samples } = run.summary;
  const facts = [time(wall_ns), cpu_ns !== null && `${time(cpu_ns)} of CPU`, `${count(samples)} samples`];
  const only = state.tids.length === 1 && run.threads.find((it) => it.tid === state.tids[0]);
  return (
    <header>
      <strong>whyslow</strong>
      <h1 title={plain(command.join(" "))}>{plain(command.join(" ") || "recording")}</h1>
      <span class="facts">
        {[...facts, lost_samples > 0 && `${count(lost_samples)} lost`].filter(Boolean).join(" · ")}
      </span>
      {state.range && (
        <button type="button" class="chip" title="Clear this filter" onClick={() => go({ range: null })}>
          {time(state.range[0])} to {time(state.range[1])} ×
        </button>
      )}
      {state.tids.length > 0 && (
        <button type="button" class="chip" title="Clear this filter" onClick={() => go({ tids: [] })}>
          {only ? `${plain(only.name)} ${only.tid}` : `${state.tids.length} threads`} ×
        </button>
      )}
      {children}
      <button type="button" onClick={toggleTheme} aria-label="Light or dark">
        ◐
      </button>
      <button type="button" onClick={help} aria-label="Keys">
        ?
      </button>
    </header>
  );
}

function App({ run }: { run: Run }): JSX.Element {
  const [state, go] = useLocation();
  const [hasTimeline, setHasTimeline] = useState(true);
  const [search, keys] = [useRef<HTMLInputElement>(null), useRef<HTMLDialogElement>(null)];
  const position = Math.max(
    0,
    VIEWS.findIndex((view) => view.id === state.view),
  );
  const [view, props] = [VIEWS[position], { run, state, go }];

  const onKey = (event: KeyboardEvent): void => {
    const isTyping = event.target === search.current;
    if (event.ctrlKey || event.metaKey || event.altKey || keys.current?.open || (isTyping && event.key !== "Escape"))
      return;
    const show = (nth: number): void => go({ view: VIEWS.at(nth % VIEWS.length)?.id });
    const next = run.weights[run.weights.findIndex((it) => it.weight === state.weight) + 1];
    const actions: Record<string, () => void> = {
      "/": () => search.current?.focus(),
      "?": () => keys.current?.showModal(),
      "[": () => show(position - 1),
      "]": () => show(position + 1),
      w: () => go({ weight: next?.weight ?? "cpu", zoom: [] }),
      i: () => go({ inverted: !state.inverted, zoom: [] }),
      t: () => setHasTimeline(!hasTimeline),
      d: toggleTheme,
      Escape: () => {
        search.current?.blur();
        go(state.search || isTyping ? { search: "" } : state.zoom.length ? { zoom: [] } : { range: null, tids: [] });
      },
    };
    const action = /^\d$/.test(event.key) ? () => show((Number(event.key) + 9) % 10) : actions[event.key];
    if (action) {
      event.preventDefault();
      action();
    }
  };
  const latest = useRef(onKey);
  latest.current = onKey;
  useEffect(() => addEventListener("keydown", (event) => latest.current(event)), []);

  return (
    <>
      <Heading {...props} help={() => keys.current?.showModal()}>
        <button type="button" class="fold" aria-expanded={hasTimeline} onClick={() => setHasTimeline(!hasTimeline)}>
          Timeline
        </button>
      </Heading>
      {hasTimeline && <Timeline {...props} />}
      <nav>
        {VIEWS.map(({ id, title }) => (
          <a key={id} href={link({ ...state, view: id })} aria-current={id === view?.id ? "page" : undefined}>
            {title}
          </a>
        ))}
        <span class="gap" />
        {view?.inverts && (
          <button
            type="button"
            aria-pressed={state.inverted}
            onClick={() => go({ inverted: !state.inverted, zoom: [] })}
          >
            Invert
          </button>
        )}
        {view?.isWeighed &&
          run.weights.map(({ weight }) => (
            <button
              type="button"
              key={weight}
              aria-pressed={weight === state.weight}
              onClick={() => go({ weight, zoom: [] })}
            >
              {WEIGHT_NAMES[weight]}
            </button>
          ))}
        {view?.searches && (
          <input
            ref={search}
            type="search"
            placeholder="Search  /"
            aria-label="Search"
            value={state.search}
            onInput={(event) => go({ search: event.currentTarget.value }, true)}
          />
        )}
      </nav>
      <main key={view?.id}>{view && <view.show {...props} />}</main>
      <dialog ref={keys}>
        <dl>{KEYS.flatMap(([key, what]) => [<dt key={key}>{key}</dt>, <dd key={what}>{what}</dd>])}</dl>
        <form method="dialog">
          <button type="submit">Close</button>
        </form>
      </dialog>
    </>
  );
}

setDark(darkness.matches);
darkness.addEventListener("change", () => setDark(darkness.matches));
const root = document.getElementById("page") ?? document.body;
json<Run>("run").then(
  (run) => {
    document.title = `${plain(run.summary.command[0]?.split("/").at(-1) ?? "recording")} · whyslow`;
    render(<App run={run} />, root);
    if (!isOffline) setTimeout(() => prepare().catch(() => undefined), 300);
  },
  (error: Error) => render(<Empty>{error.message}</Empty>, root),
);
