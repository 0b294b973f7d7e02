// Where results come from: the server, or blocks that are embedded in an offline file.
import { useEffect, useState } from "preact/hooks";
import type { Filter } from "./state";

export const isOffline = document.querySelector("script[data-resource]") !== null;

export type Parameters = Record<string, string>;

async function embedded(name: string): Promise<Response> {
  const blocks = [...document.querySelectorAll<HTMLElement>("script[data-resource]")];
  const block = blocks.find((it) => decodeURIComponent(it.dataset.resource ?? "") === name);
  if (!block) {
    throw new Error("This file does not have that. Open the recording with `whyslow view` to see it.");
  }
  const packed = await fetch(`data:application/gzip;base64,${block.textContent}`);
  return new Response(packed.body?.pipeThrough(new DecompressionStream("gzip")));
}

export async function load(name: string, parameters: Parameters = {}): Promise<Response> {
  if (isOffline) {
    return embedded(parameters.function ? `${name}/${parameters.function}` : name);
  }
  const response = await fetch(`api/${name}?${new URLSearchParams(parameters)}`).catch(() => {
    throw new Error("whyslow has stopped. Run `whyslow view` again.");
  });
  if (!response.ok) {
    throw new Error(await response.text());
  }
  return response;
}

export async function json<T>(name: string, parameters?: Parameters): Promise<T> {
  return (await load(name, parameters)).json();
}

export function parametersOf(filter: Filter): Parameters {
  return {
    ...(filter.range && { from: String(filter.range[0]), to: String(filter.range[1]) }),
    ...(filter.tids.length > 0 && { threads: filter.tids.join("_") }),
  };
}

export interface Loaded<T> {
  /** The last result, which stays while the next is on its way. */
  value?: T;
  error?: string;
  busy: boolean;
}

/** Runs `get` whenever `key` changes. */
export function useLoaded<T>(key: unknown, get: () => Promise<T>): Loaded<T> {
  const wanted = JSON.stringify(key);
  const [done, setDone] = useState<{ key?: string; value?: T; error?: string }>({});
  useEffect(() => {
    let isWanted = true;
    get().then(
      (value) => isWanted && setDone({ key: wanted, value }),
      (error: Error) => isWanted && setDone({ key: wanted, error: error.message }),
    );
    return () => {
      isWanted = false;
    };
  }, [wanted]);
  return { ...done, busy: done.key !== wanted };
}
