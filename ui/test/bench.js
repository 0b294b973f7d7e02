// Times the page on a recording. Usage: node test/bench.js FILE served|offline
import { resolve } from "node:path";
import { Rig, settled, show } from "./rig.js";

const [file, kind] = process.argv.slice(2);
const rig = new Rig();
const median = (values) => values.toSorted((a, b) => a - b)[values.length >> 1];
const say = (what, figure, limit) =>
  console.log(
    `  ${figure.toFixed(3).padStart(10)}  ${kind}: ${what}${limit ? ` (target: at most ${limit}${figure > limit ? ", MISSED" : ""})` : ""}`,
  );

/** Milliseconds from a change of the address until the view has been drawn for it. */
function change(page, fields) {
  return page.evaluate(async (fields) => {
    const start = performance.now();
    history.pushState(null, "", `#${new URLSearchParams(fields)}`);
    dispatchEvent(new PopStateEvent("popstate"));
    do await new Promise((done) => setTimeout(done));
    while (document.querySelector('[aria-busy="true"]'));
    document.querySelector(".flame canvas").getContext("2d").getImageData(0, 0, 1, 1);
    return performance.now() - start;
  }, fields);
}

rig.run("cp", resolve(file), "large.w");
await rig.open("about:blank");
const offline = kind === "offline" && rig.write("large.w", "html");
const start = performance.now();
const page = await rig.open(offline || (await rig.serve("large.w")));
// A locator looks less and less often, and could be half a second late.
await page.waitForFunction(() => document.querySelector(".findings") && document.querySelector(".axis"));
const hasTargets = process.argv[4] !== "no-targets";
say("seconds to the findings and the timeline", (performance.now() - start) / 1000, hasTargets && 1);
const opened = performance.now();
await show(page, "Flame graph");
say("seconds more to the first flame graph", (performance.now() - opened) / 1000);

const [filters, zooms] = [[], []];
for (let nth = 1; nth <= 9; nth++) {
  const threads = Array.from({ length: 100 }, (_, tid) => tid + nth).join("_");
  filters.push(await change(page, { view: "flame", range: `${nth}00000000_4000000000`, threads }));
}
say("milliseconds for a filter", median(filters), hasTargets && 200);
await change(page, { view: "flame" });
for (let nth = 0; nth < 9; nth++) {
  await page.locator(".flame canvas").click({ position: { x: 50 + 140 * nth, y: 19 * (1 + (nth % 3)) + 9 } });
  await settled(page);
  const zoom = new URLSearchParams(new URL(page.url()).hash.slice(1)).get("zoom");
  zooms.push(await change(page, { view: "flame" }), await change(page, { view: "flame", zoom }));
  await change(page, { view: "flame" });
}
say("milliseconds for a zoom", median(zooms), hasTargets && 30);
await rig.close();
