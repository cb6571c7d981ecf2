// What both commands do with their FOLDER.

import { existsSync } from "node:fs";
import { join } from "node:path";

export const EXPORT_FILES = ["swem.mjs", "model.onnx", "onnx_config.json", "tokenizer.json", "tokenizer_config.json"];

export function fail(message) {
  console.error(message);
  process.exit(2);
}

/** End the process unless the folder holds a whole export, and onnxruntime-web is installed. */
export function checkSetup(folder) {
  const lacking = EXPORT_FILES.find((name) => !existsSync(join(folder, name)));
  if (lacking) fail(`${folder} has no ${lacking}; write it with: lightning-swem export MODEL --onnx --output FOLDER`);
  try {
    import.meta.resolve("onnxruntime-web");
  } catch {
    fail("onnxruntime-web is not installed; run npm install in this example's folder.");
  }
}
