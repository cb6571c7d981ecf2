// node classify.mjs FOLDER
//
// Reads a JSON string, record or pair on each line of standard input, and writes {"label", "score"} on a line for each.
// A line that cannot be scored gets nulls and a message, and the exit status is then 1.

import { once } from "node:events";
import { resolve } from "node:path";
import { pathToFileURL } from "node:url";
import { setFlagsFromString } from "node:v8";
import { checkSetup, fail } from "./folder.mjs";

const [folder, ...extra] = process.argv.slice(2);
if (!folder || extra.length || folder.startsWith("-")) fail("Usage: node classify.mjs FOLDER < texts.jsonl");
checkSetup(folder);

// V8 would spend seconds on optimising code that only loads the model, and then wait for that before it exits.
setFlagsFromString("--wasm-tiering-budget=1000000000");
const ort = await import("onnxruntime-web");
ort.env.wasm.numThreads = 1; // the graph's steps are too small to share out
const { load, parseJson } = await import(pathToFileURL(resolve(folder, "swem.mjs")));
const model = await load(ort).catch((error) => fail(`The export in ${folder} cannot be loaded. ${error.message}`));
if (!model.labels.length) fail("This model is an embedder, so it has no labels to predict.");

/** Yield the whole lines that have arrived, so that a file is scored in batches and a pipe is answered at once. */
async function* batchesOf(stream) {
  const decoder = new TextDecoder(); // which drops a byte-order mark
  let number = 0;
  let rest = "";
  for await (const chunk of stream) {
    const lines = decoder.decode(chunk, { stream: true }).split("\n");
    lines[0] = rest + lines[0];
    rest = lines.pop();
    yield lines.map((text) => ({ text, number: ++number }));
  }
  yield [{ text: rest + decoder.decode(), number: ++number }];
}

async function classify(lines) {
  try {
    return await model.predict(lines.map(({ text }) => parseJson(text)));
  } catch (error) {
    if (lines.length > 1) {
      const results = [];
      for (const line of lines) results.push(...(await classify([line])));
      return results;
    }
    const cause = error instanceof SyntaxError ? "It is not JSON; a text needs double quotes." : error.message;
    console.error(`Line ${lines[0].number} has no label. ${cause}`);
    process.exitCode = 1;
    return [{ label: null, score: null }];
  }
}

// Further digits would be noise from float32.
const rounded = (score) => (Array.isArray(score) ? score.map(rounded) : score && Number(score.toFixed(6)));
const shown = (label) => (model.task === "regression" && label ? Number(label.toPrecision(7)) : label);
const lineOf = ({ label, score }) => `${JSON.stringify({ label: shown(label), score: rounded(score) })}\n`;

process.stdout.on("error", (error) => (error.code === "EPIPE" ? process.exit() : fail(error.message)));
for await (const lines of batchesOf(process.stdin)) {
  const results = await classify(lines.filter(({ text }) => text.trim()));
  if (!process.stdout.write(results.map(lineOf).join(""))) await once(process.stdout, "drain");
}
