// Cores, heap, stalls and threads over time. Dragging picks a range, and a thread's name picks that thread.
import type { CSSProperties, JSX, TargetedPointerEvent } from "preact";
import { useState } from "preact/hooks";
import { useCanvas } from "./canvas";
import { isOffline, json, useLoaded } from "./data";
import { bytes, percent, plain, time } from "./format";
import { drawAxis, drawCores, drawHeap, drawThread, LANE_HEIGHT, type Span, share } from "./lanes";
import type { Props } from "./parts";
import type { Lanes, Run } from "./types";

/** The rest scroll, so that a small screen keeps its room for the view. */
const MOST_LANES_SHOWN = Math.max(4, Math.floor((innerHeight - 440) / 40));
const STATE_NAMES: Record<string, string> = { runnable: "queued", io: "I/O", condvar: "signal", other: "other wait" };

/** An offline file can filter only by whole buckets. */
export function snap(run: Run, [from, to]: Span): Span {
  const step = isOffline ? run.bucket_ns : 1;
  const edge = (at: number, round: (value: number) => number): number =>
    Math.max(run.from_ns, Math.min(run.to_ns, run.from_ns + round((at - run.from_ns) / step) * step));
  return [edge(from, Math.floor), edge(to, Math.ceil)];
}

function describe(data: Lanes, at: number, lane: number): string {
  const [bucket, row] = [Math.floor((at - data.from_ns) / data.bucket_ns), data.threads[lane]];
  const state = (name: string, nth: number): string => {
    const part = row ? percent(share(data, row, nth, bucket)) : "";
    return part && `${STATE_NAMES[name] ?? name} ${part}`;
  };
  const live = data.live_bytes[bucket];
  const whole = [`${(data.busy_cores[bucket] ?? 0).toFixed(2)} cores busy`, live ? `${bytes(live)} live` : ""];
  return [time(Math.round(at)), ...(row ? data.states.map(state) : whole)].filter(Boolean).join(" · ");
}

function Threads({ run, state, go, data, view }: Props & { data: Lanes; view: Span }): JSX.Element {
  const [scroll, setScroll] = useState(0);
  const height = `${Math.min(data.threads.length, MOST_LANES_SHOWN) * LANE_HEIGHT}px`;
  const canvas = useCanvas(
    (surface) => {
      const first = Math.floor(scroll / LANE_HEIGHT);
      data.threads.slice(first, first + MOST_LANES_SHOWN + 1).forEach((lane, nth) => {
        const isPicked = state.tids.length === 0 || state.tids.includes(run.threads[lane.thread]?.tid ?? -1);
        surface.context.globalAlpha = isPicked ? 1 : 0.2;
        drawThread(surface, data, view, lane, (first + nth) * LANE_HEIGHT - scroll);
      });
    },
    [data, scroll, ...view, state.tids.join()],
  );
  const pick = (tid: number, adds: boolean): void => {
    const others = state.tids.filter((other) => other !== tid);
    const isOnly = state.tids.length === 1 && others.length === 0;
    go({ tids: isOnly || (adds && state.tids.includes(tid)) ? others : adds ? [...others, tid] : [tid] });
  };
  return (
    <div class="threads" style={{ height }} onScroll={(event) => setScroll(event.currentTarget.scrollTop)}>
      <div class="names">
        {data.threads.map(({ thread }) => {
          const { tid = 0, name = "", process = "" } = run.threads[thread] ?? {};
          return (
            <button
              type="button"
              key={thread}
              aria-pressed={state.tids.includes(tid)}
              title={`${plain(name)} in ${plain(process)}. Click to pick it; hold Shift or Ctrl to add it.`}
              onClick={(event) => pick(tid, event.shiftKey || event.ctrlKey || event.metaKey)}
            >
              {plain(name)} <small>{tid}</small>
            </button>
          );
        })}
      </div>
      <canvas ref={canvas} class="track" style={{ height }} data-scroll={scroll} />
    </div>
  );
}

function Tracks(props: Props & { data: Lanes; view: Span; tell(text: string): void }): JSX.Element {
  const { run, state, go, data, view, tell } = props;
  const [drag, setDrag] = useState<Span | null>(null);
  const cores = Math.max(run.summary.usable_cores ?? 1, 1);
  const axis = useCanvas((surface) => drawAxis(surface, view), view);
  const busy = useCanvas((surface) => drawCores(surface, data, view, cores), [data, ...view]);
  const heap = useCanvas((surface) => drawHeap(surface, data, view), [data, ...view]);

  const timeAt = (event: PointerEvent): number => {
    const { left = 0, width = 1 } = axis.current?.getBoundingClientRect() ?? {};
    return view[0] + Math.max(0, Math.min(1, (event.clientX - left) / width)) * (view[1] - view[0]);
  };
  const start = (event: TargetedPointerEvent<HTMLElement>): void => {
    if (event.button !== 0 || !(event.target instanceof HTMLCanvasElement)) return;
    event.currentTarget.setPointerCapture(event.pointerId);
    setDrag([timeAt(event), timeAt(event)]);
  };
  const move = (event: PointerEvent): void => {
    const scroll = (event.target as HTMLElement).dataset.scroll;
    const lane = scroll === undefined ? -1 : Math.floor((event.offsetY + Number(scroll)) / LANE_HEIGHT);
    tell(drag ? time(Math.round(Math.abs(timeAt(event) - drag[0]))) : describe(data, timeAt(event), lane));
    if (drag) setDrag([drag[0], timeAt(event)]);
  };
  const end = (event: PointerEvent): void => {
    if (!drag) return;
    const [from, to] = [Math.min(drag[0], timeAt(event)), Math.max(drag[0], timeAt(event))];
    setDrag(null);
    go({ range: to - from > (view[1] - view[0]) / 400 ? snap(run, [from, to]) : null });
  };
  const key = (event: KeyboardEvent): void => {
    const [from, to] = state.range ?? view;
    const moves: Record<string, Span> = { ArrowLeft: [-1, -1], ArrowRight: [1, 1], "+": [1, -1], "-": [-1, 1] };
    const [by, quarter] = [moves[event.key], (to - from) / 4];
    const range = by && snap(run, [from + by[0] * quarter, to + by[1] * quarter]);
    if (range && range[0] < range[1] && !event.altKey && !event.ctrlKey) go({ range });
  };
  const place = ([from, to]: Span): CSSProperties => {
    const position = (at: number): number => Math.max(0, Math.min(1, (at - view[0]) / (view[1] - view[0])));
    const [left, right] = [position(Math.min(from, to)), position(Math.max(from, to))];
    return { left: `${100 * left}%`, width: `${100 * (right - left)}%` };
  };
  const range = drag ?? state.range;
  return (
    <div
      class="tracks"
      role="application"
      aria-label="Timeline. Plus and minus narrow and widen the range, and the arrows move it."
      tabIndex={0}
      onPointerDown={start}
      onPointerMove={move}
      onPointerUp={end}
      onPointerLeave={() => tell("")}
      onKeyDown={key}
    >
      <div class="lane">
        <span />
        <canvas ref={axis} class="track axis" />
      </div>
      <div class="lane">
        <span>cores busy, of {cores}</span>
        <canvas ref={busy} class="track" />
      </div>
      {run.summary.heap !== null && (
        <div class="lane">
          <span>live heap, to {bytes(Math.max(0, ...data.live_bytes))}</span>
          <canvas ref={heap} class="track" />
        </div>
      )}
      {data.marks.map(({ title, marks }) => (
        <div class="lane" key={title}>
          <span>{title}</span>
          <div class="track marks">
            {marks.map((mark, nth) => (
              <button
                type="button"
                key={nth}
                style={place([mark.from_ns, mark.to_ns])}
                title={plain(mark.text)}
                onClick={() => go({ range: snap(run, [mark.from_ns, mark.to_ns]), tids: mark.tid ? [mark.tid] : [] })}
              >
                {plain(mark.text)}
              </button>
            ))}
          </div>
        </div>
      ))}
      <Threads {...props} />
      <div class="overlay">{range && <div class="selection" style={place(range)} />}</div>
    </div>
  );
}

export function Timeline(props: Props): JSX.Element {
  const { run, state, go } = props;
  const view: Span = state.window ?? [run.from_ns, Math.max(run.to_ns, run.from_ns + 1)];
  const [told, tell] = useState("");
  const window = isOffline ? null : state.window;
  const { value: data, error } = useLoaded(window, () =>
    json<Lanes>("lanes", window ? { from: String(window[0]), to: String(window[1]) } : {}),
  );
  const hidden = run.threads.length - (data?.threads.length ?? 0);
  return (
    <section class="timeline">
      {data ? <Tracks {...props} data={data} view={view} tell={tell} /> : <p class="empty">{error ?? "Working…"}</p>}
      <div class="legend">
        {data?.states.map((name) => (
          <span key={name} style={{ "--swatch": `var(--${name})` }} class="swatch">
            {STATE_NAMES[name] ?? name}
          </span>
        ))}
        {data && hidden > 0 && <span>{hidden} more threads have no lane</span>}
        <output>{told || "Drag to pick a time; click a name to pick a thread."}</output>
        {state.range && (
          <button type="button" onClick={() => go({ window: state.range })}>
            Zoom in
          </button>
        )}
        {state.window && (
          <button type="button" onClick={() => go({ window: null })}>
            Whole run
          </button>
        )}
      </div>
    </section>
  );
}
