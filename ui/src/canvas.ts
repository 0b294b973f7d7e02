// A canvas that is sharp on any screen, and is drawn again when its size or the theme changes.
import type { RefObject } from "preact";
import { useLayoutEffect, useRef, useState } from "preact/hooks";

export interface Surface {
  context: CanvasRenderingContext2D;
  width: number;
  height: number;
  /** The value of one of the style sheet's variables. */
  colour(name: string): string;
}

export function useCanvas(draw: (surface: Surface) => void, inputs: unknown[]): RefObject<HTMLCanvasElement | null> {
  const canvas = useRef<HTMLCanvasElement>(null);
  const [changes, setChanges] = useState(0);
  useLayoutEffect(() => {
    const change = (): void => setChanges((count) => count + 1);
    const [size, theme] = [new ResizeObserver(change), new MutationObserver(change)];
    if (canvas.current) size.observe(canvas.current);
    theme.observe(document.documentElement, { attributes: true });
    return () => {
      size.disconnect();
      theme.disconnect();
    };
  }, []);
  useLayoutEffect(() => {
    const context = canvas.current?.getContext("2d");
    if (!canvas.current || !context) return;
    const { clientWidth: width, clientHeight: height } = canvas.current;
    [canvas.current.width, canvas.current.height] = [width * devicePixelRatio, height * devicePixelRatio];
    context.scale(devicePixelRatio, devicePixelRatio);
    const style = getComputedStyle(canvas.current);
    context.font = `12px ${style.fontFamily}`;
    context.textBaseline = "middle";
    draw({ context, width, height, colour: (name) => style.getPropertyValue(`--${name}`) });
  }, [changes, ...inputs]);
  return canvas;
}
