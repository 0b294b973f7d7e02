// The views, in the order of their tabs.
import type { JSX } from "preact";
import type { Props } from "../parts";
import { Calls } from "./calls";
import { Changes } from "./changes";
import { Counters } from "./counters";
import { Findings } from "./findings";
import { Flame } from "./flame";
import { Gc } from "./gc";
import { Lines } from "./lines";
import { Heap, Hotspots, Locks, Stalls, Threads, Waits } from "./lists";
import { Source } from "./source";
import { Callers, CallTree } from "./trees";

interface View {
  id: string;
  title: string;
  show(props: Props): JSX.Element;
  isWeighed?: boolean;
  inverts?: boolean;
  searches?: boolean;
}

export const VIEWS: View[] = [
  { id: "findings", title: "Findings", show: Findings },
  { id: "flame", title: "Flame graph", show: Flame, isWeighed: true, inverts: true, searches: true },
  { id: "hotspots", title: "Hotspots", show: Hotspots, isWeighed: true, searches: true },
  { id: "tree", title: "Call tree", show: CallTree, isWeighed: true, inverts: true, searches: true },
  { id: "callers", title: "Callers", show: Callers, isWeighed: true },
  { id: "source", title: "Source", show: Source },
  { id: "threads", title: "Threads", show: Threads, searches: true },
  { id: "waits", title: "Waits", show: Waits, searches: true },
  { id: "locks", title: "Locks", show: Locks, searches: true },
  { id: "stalls", title: "Stalls", show: Stalls, searches: true },
  { id: "heap", title: "Heap", show: Heap, searches: true },
  { id: "gc", title: "GC", show: Gc, searches: true },
  { id: "calls", title: "Calls", show: Calls, searches: true },
  { id: "lines", title: "Lines", show: Lines, searches: true },
  { id: "counters", title: "Counters", show: Counters, searches: true },
  { id: "changes", title: "Changes", show: Changes, searches: true },
];
