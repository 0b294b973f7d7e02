// JavaScript with known answers: mix.js PHASE SECONDS. It prints what it measured.
const { writeFileSync } = require("node:fs");

const end = performance.now() + 1000 * Number(process.argv[3]);
let sink = 0;

function heavy(laps) {
  let total = 0;
  for (let lap = 0; lap < laps; lap++) total = (Math.imul(total ^ (total >>> 13), 31) + lap) | 0; // heavy's loop
  return total;
}

class Light {
  work(laps) {
    let total = 0;
    for (let lap = 0; lap < laps; lap++) total = (Math.imul(total ^ (total >>> 11), 33) + lap) | 0;
    return total;
  }
}

function compute() {
  const light = new Light();
  const start = performance.now();
  let rounds = 0;
  for (; performance.now() < end; rounds++) {
    const laps = (5000 + 10000 * Math.random()) | 0;
    sink ^= heavy(3 * laps); // the call
    sink ^= light.work(laps);
  }
  console.log("work_per_s", (1000 * rounds) / (performance.now() - start));
}

function parse() {
  const text = JSON.stringify(Array.from({ length: 5000 }, (_, nth) => nth / 7));
  while (performance.now() < end) sink ^= JSON.parse(text).length;
}

function buildList() {
  let head = null;
  for (let nth = 0; nth < 100_000; nth++) head = { next: head };
  return head;
}

function garbage() {
  const kept = new Array(30).fill(null);
  let paused = 0;
  const observer = new PerformanceObserver((list) => {
    for (const entry of list.getEntries()) paused += entry.duration;
  });
  observer.observe({ entryTypes: ["gc"] });
  for (let nth = 0; performance.now() < end; nth++) kept[nth % kept.length] = buildList();
  setTimeout(() => console.log("paused_ms", paused), 50);
}

writeFileSync("ready", "");
({ compute, parse, garbage })[process.argv[2]]();
process.exitCode = sink & 0;
