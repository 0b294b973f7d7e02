// Numbers and names as people read them, in the command line's manner.
import type { Place, Run, Weight } from "./types";

function scaled(value: number, units: string[]): string {
  let [rest, nth] = [value, 0];
  while (rest >= 999.5 && nth < units.length - 1) [rest, nth] = [rest / 1000, nth + 1];
  return `${rest.toFixed(nth === 0 || rest >= 99.95 ? 0 : rest >= 9.995 ? 1 : 2)} ${units[nth]}`;
}

export const time = (nanos: number): string => (nanos === 0 ? "0" : scaled(nanos, ["ns", "µs", "ms", "s"]));
export const bytes = (count: number): string => scaled(count, ["B", "kB", "MB", "GB"]);
export const count = (value: number): string => Math.round(value).toLocaleString("en-US");

export function percent(share: number): string {
  if (!(share > 0)) return "";
  return share < 0.0005 ? "<0.1%" : share >= 0.9995 ? "100%" : `${(100 * share).toFixed(1)}%`;
}

/** How to write an amount of a weight. */
export function amounts(run: Run, weight: Weight): (value: number) => string {
  const unit = run.weights.find((it) => it.weight === weight)?.unit;
  const write = unit === "bytes" ? bytes : unit === "count" ? count : time;
  return (value) => (value > 0 ? write(value) : "");
}

export function where(place: Pick<Place, "file" | "line"> & Partial<Place>): string {
  const file = place.file?.split("/").slice(-2).join("/");
  return file ? `${file}${place.line === null ? "" : `:${place.line}`}` : (place.module ?? "");
}

/** Control characters, and those that reorder text, spelled out. */
export function plain(text: string): string {
  const spell = (character: string): string => `\\u{${character.codePointAt(0)?.toString(16)}}`;
  return text.replaceAll("\t", "    ").replace(/[\p{Cc}\u202a-\u202e\u2066-\u2069]/gu, spell);
}

/** A test for names: a regular expression if the search is one, and otherwise plain text. */
export function searcher(search: string): (text: string) => boolean {
  const contains = (text: string): boolean => text.toLowerCase().includes(search.toLowerCase());
  try {
    const pattern = new RegExp(search, "i");
    return (text) => contains(text) || pattern.test(text);
  } catch {
    return contains;
  }
}
