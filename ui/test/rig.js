// Recordings of real programs, a server for each, and a browser.
import { execFileSync, spawn, spawnSync } from "node:child_process";
import { once } from "node:events";
import { mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join, resolve } from "node:path";
import { createInterface } from "node:readline";
import { chromium } from "playwright-core";

export const ROOT = resolve(import.meta.dirname, "../..");
const WHYSLOW = process.env.WHYSLOW ?? join(ROOT, "target/debug/whyslow");
const which = (name) => spawnSync("sh", ["-c", 'command -v "$0"', name], { encoding: "utf8" }).stdout.trim();
export const CHROMIUM =
  process.env.CHROMIUM ?? (which("chromium") || which("chromium-browser") || which("google-chrome"));

export class Rig {
  directory = mkdtempSync(join(tmpdir(), "whyslow-page-"));
  servers = [];

  run(program, ...words) {
    return execFileSync(program, words, { cwd: this.directory, encoding: "utf8", stdio: "pipe", maxBuffer: 1 << 30 });
  }

  whyslow(...words) {
    return this.run(WHYSLOW, ...words);
  }

  /** The rows that the command line gives. */
  report(...words) {
    return JSON.parse(this.whyslow("report", "--format", "json", ...words)).rows;
  }

  async serve(file) {
    const server = spawn(WHYSLOW, ["view", file], { cwd: this.directory, stdio: ["ignore", "pipe", "ignore"] });
    this.servers.push(server);
    return (await once(createInterface(server.stdout), "line"))[0];
  }

  write(file, format) {
    this.whyslow("export", file, "--format", format, "-o", `${file}.${format}`);
    return `file://${join(this.directory, `${file}.${format}`)}`;
  }

  /** A laptop's window. `page.problems` has its errors, and its requests for anything but itself. */
  async open(url, options = {}) {
    const quiet = ["--disable-background-networking", "--disable-component-update", "--disable-quic"];
    this.browser ??= await chromium.launch({ executablePath: CHROMIUM, args: quiet });
    const page = await this.browser.newPage({ viewport: { width: 1366, height: 680 }, ...options });
    page.problems = [];
    page.on("pageerror", (error) => page.problems.push(error.message));
    page.on("request", (request) => {
      if (![url.split("#")[0], "data:"].some((start) => request.url().startsWith(start)))
        page.problems.push(request.url());
    });
    await page.goto(url);
    return page;
  }

  async close() {
    await this.browser?.close();
    for (const server of this.servers) server.kill();
    rmSync(this.directory, { recursive: true });
  }
}

/** Waits until the view shows the result of the last action. */
export async function settled(page) {
  await page.evaluate(() => new Promise((done) => requestAnimationFrame(() => setTimeout(done))));
  await page.waitForFunction(() => document.querySelector("main > *") && !document.querySelector('[aria-busy="true"]'));
}

export async function show(page, view) {
  await page.getByRole("navigation").getByRole("link", { name: view, exact: true }).click();
  await settled(page);
}

export async function drag(page, from, to) {
  const { x, y, width } = await page.locator(".axis").boundingBox();
  await page.mouse.move(x + from * width, y + 5);
  await page.mouse.down();
  await page.mouse.move(x + to * width, y + 5, { steps: 3 });
  await page.mouse.up();
  await settled(page);
}
