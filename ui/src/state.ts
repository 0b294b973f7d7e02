// What the page shows. It lives in the URL's fragment, so that links, back and forward all work.
import { useEffect, useState } from "preact/hooks";
import type { Weight } from "./types";

export interface Filter {
  /** Nanoseconds from the start of the recording. */
  range: [number, number] | null;
  tids: number[];
}

export interface State extends Filter {
  view: string;
  weight: Weight;
  /** The function that the callers and source views are about. */
  subject: string;
  search: string;
  inverted: boolean;
  /** The functions from the flame graph's root to the frame that fills it. */
  zoom: number[];
  /** The frame that fills the differential flame graph, if any. */
  changed: number[];
  /** The part of the recording that the timeline shows. */
  window: [number, number] | null;
}

const WEIGHTS: Weight[] = ["cpu", "wait", "wall", "bytes"];

function numbers(text: string | null): number[] {
  return (text ?? "")
    .split("_")
    .filter((part) => /^\d+$/.test(part))
    .map(Number);
}

function span(text: string | null): [number, number] | null {
  const [from, to] = numbers(text);
  return from !== undefined && to !== undefined && from < to ? [from, to] : null;
}

function read(): State {
  const fields = new URLSearchParams(location.hash.slice(1));
  return {
    view: fields.get("view") ?? "findings",
    weight: WEIGHTS.find((weight) => weight === fields.get("weight")) ?? "cpu",
    range: span(fields.get("range")),
    tids: numbers(fields.get("threads")),
    subject: fields.get("function") ?? "",
    search: fields.get("search") ?? "",
    inverted: fields.has("inverted"),
    zoom: numbers(fields.get("zoom")),
    changed: numbers(fields.get("changed")),
    window: span(fields.get("window")),
  };
}

export function link(state: State): string {
  const fields = {
    view: state.view,
    weight: state.weight === "cpu" ? "" : state.weight,
    range: state.range?.join("_") ?? "",
    threads: state.tids.join("_"),
    function: state.subject,
    search: state.search,
    inverted: state.inverted ? "1" : "",
    zoom: state.zoom.join("_"),
    changed: state.changed.join("_"),
    window: state.window?.join("_") ?? "",
  };
  return `#${new URLSearchParams(Object.entries(fields).filter(([, value]) => value !== ""))}`;
}

/** `replace` is for changes, such as each letter of a search, that should not be a step of history. */
export type Go = (change: Partial<State>, replace?: boolean) => void;

export function useLocation(): [State, Go] {
  const [state, setState] = useState(read);
  useEffect(() => {
    const follow = (): void => setState(read());
    addEventListener("popstate", follow);
    return () => removeEventListener("popstate", follow);
  }, []);
  const go: Go = (change, replace = false) => {
    const next = { ...read(), ...change };
    if (link(next) !== link(read())) {
      history[replace ? "replaceState" : "pushState"](null, "", link(next));
    }
    setState(next);
  };
  return [state, go];
}
