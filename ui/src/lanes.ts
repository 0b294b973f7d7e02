// Draws the timeline's lanes.
import type { Surface } from "./canvas";
import { time } from "./format";
import type { Lane, Lanes } from "./types";

export type Span = [number, number];
export const LANE_HEIGHT = 16;

/** Fills each bucket from the bottom with its parts, which are heights from 0 to 1. */
function stack(
  surface: Surface,
  data: Lanes,
  view: Span,
  top: number,
  height: number,
  parts: [string, (bucket: number) => number][],
): void {
  const scale = surface.width / (view[1] - view[0]);
  const edge = (bucket: number): number => Math.round((data.from_ns + bucket * data.bucket_ns - view[0]) * scale);
  const filled = new Float64Array(data.buckets);
  for (const [name, part] of parts) {
    surface.context.fillStyle = surface.colour(name);
    for (let bucket = 0; bucket < data.buckets; bucket++) {
      const below = filled[bucket] ?? 0;
      const above = Math.min(1, below + part(bucket));
      if (above > below) {
        const width = edge(bucket + 1) - edge(bucket);
        surface.context.fillRect(edge(bucket), top + height * (1 - above), width, height * (above - below));
        filled[bucket] = above;
      }
    }
  }
}

export function drawAxis({ context, width, height, colour }: Surface, view: Span): void {
  const rough = ((view[1] - view[0]) * 110) / width;
  const power = 10 ** Math.floor(Math.log10(rough));
  const step = power * ([1, 2, 5].find((factor) => factor * power >= rough) ?? 10);
  context.fillStyle = colour("faint");
  for (let tick = Math.ceil(view[0] / step) * step; tick < view[1] && step >= 1; tick += step) {
    const x = Math.round(((tick - view[0]) * width) / (view[1] - view[0]));
    const decimals = Math.max(0, Math.ceil(Math.log10(1e9 / step)));
    context.fillRect(x, 3, 1, height - 3);
    context.fillText(tick < 1e9 && step >= 1e6 ? time(tick) : `${(tick / 1e9).toFixed(decimals)} s`, x + 4, height / 2);
  }
}

export function drawCores(surface: Surface, data: Lanes, view: Span, cores: number): void {
  stack(surface, data, view, 1, surface.height - 2, [
    ["running", (bucket) => (data.busy_cores[bucket] ?? 0) / cores],
    ["runnable", (bucket) => (data.queued_threads[bucket] ?? 0) / cores],
  ]);
}

export function drawHeap(surface: Surface, data: Lanes, view: Span): void {
  const highest = Math.max(1, ...data.live_bytes);
  stack(surface, data, view, 1, surface.height - 2, [["heap", (bucket) => (data.live_bytes[bucket] ?? 0) / highest]]);
}

/** A lane's shares, from 0 to 255: for each state in turn, one for each bucket. */
const decoded = new WeakMap<Lane, string>();

export function share(data: Lanes, lane: Lane, state: number, bucket: number): number {
  const shares = decoded.get(lane) ?? atob(lane.shares);
  decoded.set(lane, shares);
  return shares.charCodeAt(state * data.buckets + bucket) / 255;
}

export function drawThread(surface: Surface, data: Lanes, view: Span, lane: Lane, top: number): void {
  const parts = data.states.map((name, state): [string, (bucket: number) => number] => [
    name,
    (bucket) => share(data, lane, state, bucket),
  ]);
  stack(surface, data, view, top + 2, LANE_HEIGHT - 3, parts);
}
