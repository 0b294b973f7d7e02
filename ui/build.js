// Bundles the page into the crate that embeds it.
import { readFileSync } from "node:fs";
import { build } from "esbuild";

const licence = readFileSync("node_modules/preact/LICENSE", "utf8").trim();

await build({
  entryPoints: [
    { in: "src/main.tsx", out: "page" },
    { in: "src/page.css", out: "page" },
  ],
  outdir: "../crates/whyslow/src/page",
  bundle: true,
  minify: true,
  target: "es2022",
  banner: { js: `/* Built from ui/ by \`npm run build\`. It includes Preact:\n\n${licence}\n*/` },
});
