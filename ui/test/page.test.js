import assert from "node:assert/strict";
import { existsSync, readdirSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { after, before, describe, test } from "node:test";
import { CHROMIUM, drag, Rig, ROOT, settled, show } from "./rig.js";

const HOSTILE = `</script><img src=x onerror="window.harmed=1">`;
const percent = (share) =>
  share === 0 ? "" : share < 0.0005 ? "<0.1%" : share >= 0.9995 ? "100%" : `${(100 * share).toFixed(1)}%`;
const fields = (page) => new URLSearchParams(new URL(page.url()).hash.slice(1));
const text = (page, selector = "main") => page.locator(selector).innerText();

/** Each row's cells, with a function's whole name. */
function table(page, within = "main") {
  return page.locator(`${within} tbody tr`).evaluateAll((rows) => {
    const cell = (it) => it.querySelector(".name")?.title || it.textContent.replace("~", "").trim();
    return rows.map((row) => [...row.cells].map(cell));
  });
}

/** The command line's flags for what the page has picked. */
function flags(page) {
  const [range, threads] = ["range", "threads"].map((name) => fields(page).get(name)?.split("_") ?? []);
  const times = range.flatMap((nanos, nth) => [["--from", "--to"][nth], (nanos / 1e9).toFixed(9)]);
  return [...times, ...threads.flatMap((tid) => ["--thread", tid]), "--weight", fields(page).get("weight") ?? "cpu"];
}

describe("the page", { skip: !CHROMIUM && "Chromium is not installed" }, () => {
  const [rig, urls] = [new Rig(), {}];

  before(async () => {
    rig.run("c++", "-std=c++17", "-O2", "-g", "-pthread", join(ROOT, "examples/pipeline.cpp"), "-o", "pipeline");
    rig.whyslow("record", "--heap", "--trace", "merge_shot", "-o", "pipeline.w", "./pipeline");
    urls.served = await rig.serve("pipeline.w");
    urls.offline = rig.write("pipeline.w", "html");
  });
  after(() => rig.close());

  async function assertSameHotspots(page) {
    const theirs = rig.report("pipeline.w", "--view", "hotspots", ...flags(page));
    const ours = (await table(page)).slice(0, 8);
    assert.ok(ours.length >= 3);
    for (const [self, , total, , name] of ours) {
      const shares = theirs
        .filter((row) => row.function === name)
        .map((row) => [row.self_share, row.total_share].map(percent).join());
      assert.ok(shares.includes([self, total].join()), `${name}: ${self} ${total}, but ${shares}`);
    }
  }

  for (const kind of ["served", "offline"]) {
    test(`${kind}: it opens on the findings, and one leads to its evidence`, async () => {
      const page = await rig.open(urls[kind]);
      await settled(page);
      const titles = await page.locator(".findings h2").allInnerTexts();
      const theirs = rig.report("pipeline.w", "--view", "findings");
      assert.deepEqual(
        theirs.map((row, nth) => titles[nth].startsWith(row.title)),
        titles.map(() => true),
      );
      await page.getByText("See the longest freeze").first().click();
      await settled(page);
      assert.deepEqual([fields(page).get("view"), await page.locator(".chip").count()], ["flame", 2]);
      await show(page, "Hotspots");
      assert.ok((await table(page)).some((row) => row[4] === "export_report()" && Number.parseFloat(row[2]) > 80));
      await page.goBack();
      await page.goBack();
      await page.locator(".findings").waitFor();
      assert.deepEqual([await page.locator(".chip").count(), page.problems], [0, []]);
    });

    test(`${kind}: every weight and filter gives the command line's figures`, async () => {
      const page = await rig.open(`${urls[kind]}#view=hotspots`);
      await settled(page);
      await assertSameHotspots(page);
      await drag(page, 0.2, 0.7);
      assert.ok(fields(page).has("range"));
      for (const weight of ["Wait", "Wall", "Bytes", "CPU"]) {
        await page.getByRole("button", { name: weight, exact: true }).click();
        await settled(page);
        await assertSameHotspots(page);
      }
      await page.locator(".names button").nth(2).click();
      await page
        .locator(".names button")
        .nth(3)
        .click({ modifiers: ["Shift"] });
      await page.reload();
      await settled(page);
      assert.equal(fields(page).get("threads").split("_").length, 2);
      await assertSameHotspots(page);
      await show(page, "Threads");
      assert.equal((await table(page)).length, kind === "served" ? 2 : 9);
      assert.equal((await text(page)).includes("for the whole run"), kind === "offline");
    });

    test(`${kind}: trees agree with the command line, and the keyboard walks them`, async () => {
      const page = await rig.open(`${urls[kind]}#view=tree`);
      const same = async (within, name, theirs, scale = 1) => {
        const ours = (await table(page, within)).slice(0, 3).map((row) => [row[0], row[name]]);
        assert.deepEqual(
          ours,
          theirs.slice(0, 3).map((row) => [percent(row.total_share * scale), row.function]),
        );
      };
      await settled(page);
      await same("main", 3, rig.report("pipeline.w", "--view", "tree"));
      await page.locator("tbody tr").first().focus();
      const open = (await table(page)).length;
      await page.keyboard.press("ArrowLeft");
      await page.waitForFunction((open) => document.querySelectorAll("tbody tr").length < open, open);
      await page.keyboard.press("i");
      await settled(page);
      await same("main", 2, rig.report("pipeline.w", "--view", "callers"));
      await page.locator("tbody tr").first().press("Enter");
      await page.locator(".panes").waitFor();
      const [root, ...above] = rig.report(
        "pipeline.w",
        "--view",
        "callers",
        "--focus",
        `^${fields(page).get("function").split("(")[0]}\\b`,
      );
      const whole = rig.report("pipeline.w", "--view", "hotspots").find((row) => row.function === root.function);
      await same(".panes > :first-child", 2, above, whole.total_share);
    });

    test(`${kind}: the flame graph zooms and searches, and the other views have their rows`, async () => {
      const page = await rig.open(urls[kind]);
      await settled(page);
      await page.keyboard.press("2");
      await page.locator(".flame canvas").click({ position: { x: 20, y: 19 * 2 + 9 } });
      assert.equal(fields(page).get("zoom").split("_").length, 2);
      await page.keyboard.press("Escape");
      await page.keyboard.press("/");
      await page.keyboard.type("^focus");
      const focus = rig.report("pipeline.w", "--view", "hotspots").find((row) => row.function.startsWith("focus"));
      await page.getByText(`matches: ${percent(focus.total_share)}`).waitFor();
      await page.keyboard.press("Escape");
      const expected = {
        Source: "energy +=",
        Lines: "energy +=",
        Waits: "merge_shot",
        Locks: "volume_lock",
        Stalls: "export_report",
        Calls: "8,800",
        Heap: "parse_shot",
      };
      for (const [view, part] of Object.entries(expected)) {
        await show(page, view);
        assert.ok((await text(page)).includes(part), `${view}: ${await text(page)}`);
      }
      await page.getByRole("button", { name: "calls" }).click();
      await page.locator("th[aria-sort=descending]").waitFor();
      const calls = (await table(page)).map((row) => Number(row[1].replaceAll(",", "")));
      assert.deepEqual([calls, page.problems], [calls.toSorted((a, b) => b - a), []]);
    });
  }

  test("it follows the system's theme, and a key overrides that", async () => {
    const page = await rig.open(urls.served, { colorScheme: "dark" });
    await settled(page);
    const paper = () => page.evaluate(() => getComputedStyle(document.body).backgroundColor);
    assert.equal(await paper(), "rgb(22, 25, 29)");
    await page.keyboard.press("d");
    assert.equal(await paper(), "rgb(255, 255, 255)");
  });

  test("names and source stay text, and a view without data names its flag", async () => {
    const source = `#include <sys/prctl.h>
      int main(void) { prctl(PR_SET_NAME, "</script>\\033[2J");
        for (volatile int i = 0; i < 200000000; i++); /* ${HOSTILE} \u001b */ }`;
    writeFileSync(join(rig.directory, "odd.c"), source);
    rig.run("cc", "-O1", "-g", "odd.c", "-o", "odd");
    rig.run("objcopy", "--redefine-sym", `main=${HOSTILE.replaceAll("=", ":")}`, "odd");
    rig.whyslow("record", "-o", "odd.w", "./odd", HOSTILE);
    for (const url of [await rig.serve("odd.w"), rig.write("odd.w", "html")]) {
      const page = await rig.open(`${url}#view=source`);
      await settled(page);
      assert.ok((await text(page)).includes(`${HOSTILE} \\u{1b}`), await text(page));
      await page.getByRole("button", { name: "</script>\\u{1b}[2J" }).waitFor();
      await show(page, "Hotspots");
      assert.ok((await table(page))[0][4].startsWith("</script><img"));
      await show(page, "Heap");
      assert.match(await text(page), /whyslow --heap/);
      await show(page, "Calls");
      assert.match(await text(page), /--trace/);
      await show(page, "Counters");
      assert.match(await text(page), /--event top-down/);
      assert.deepEqual([await page.locator("img").count(), page.problems], [0, []]);
    }
    const picture = await rig.open(rig.write("odd.w", "svg"));
    assert.ok((await picture.locator("title").allTextContents()).some((title) => title.startsWith("</script><img")));
    assert.deepEqual([await picture.locator("parsererror, img").count(), picture.problems], [0, []]);
  });

  const published = join(process.env.PUBLISHED_PROFILES ?? join(ROOT, "../shared/formats"), "perf-data");
  const skip = !existsSync(published) && "the published perf.data files are not here";
  test("the counters' tables have the command line's rows", { skip }, async () => {
    for (const [part, view, field, file] of [
      ["Memory", "memory", "samples", /weight_struct/],
      ["Branches", "branches", "count", /branch/],
      ["Blocks", "blocks", "count", /branch/],
    ]) {
      const path = join(
        published,
        readdirSync(published).find((name) => file.test(name)),
      );
      const page = await rig.open(`${await rig.serve(path)}#view=counters`);
      await page.getByRole("button", { name: part, exact: true }).click();
      await settled(page);
      const theirs = rig.report(path, "--view", view).map((row) => row[field].toLocaleString("en-US"));
      const ours = (await table(page)).map((row) => row[0]);
      assert.deepEqual([ours.length > 0, ours, page.problems], [true, theirs.slice(0, 100), []]);
    }
  });

  test("a baseline gives a differential flame graph", async () => {
    rig.run("cc", "-O2", "-g", `${import.meta.dirname}/../../workloads/regress.c`, "-o", "regress");
    rig.whyslow("record", "-o", "old.w", "./regress", "4e8", "0");
    rig.whyslow("record", "-o", "new.w", "./regress", "0", "4e8");
    rig.whyslow("export", "new.w", "--baseline", "old.w", "--format", "html", "-o", "changes.html");
    const page = await rig.open(`file://${rig.directory}/changes.html#view=changes`);
    const [grew, shrank] = [page.locator("button.grew"), page.locator("button.shrank")];
    assert.match(
      `${await grew.first().textContent()}, ${await shrank.first().textContent()}`,
      /^growing \+.*, steady −/,
    );
    await grew.first().click();
    await shrank.waitFor({ state: "detached" });
    assert.deepEqual(page.problems, []);
  });

  test("a click zooms the SVG flame graph", async () => {
    const page = await rig.open(rig.write("pipeline.w", "svg"));
    const frame = page.locator('svg[data-name="merge_shot"]').first();
    assert.ok(Number(await frame.getAttribute("width")) < 1100);
    await frame.locator("rect").dispatchEvent("click");
    assert.equal(Math.round(await frame.getAttribute("width")), 1200);
  });
});
