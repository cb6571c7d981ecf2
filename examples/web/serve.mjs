// node serve.mjs FOLDER [PORT]
//
// Serves the page and the export in FOLDER to this machine alone. Any server of static files can do the same.

import { readFile } from "node:fs/promises";
import { createServer } from "node:http";
import { extname, join } from "node:path";
import { EXPORT_FILES, checkSetup, fail } from "./folder.mjs";

const TYPES = {
  ".html": "text/html; charset=utf-8",
  ".js": "text/javascript",
  ".json": "application/json",
  ".mjs": "text/javascript",
  ".wasm": "application/wasm",
};
const RUNTIME_FILES = ["ort.wasm.bundle.min.mjs", "ort-wasm-simd-threaded.wasm"];

const [folder, port = "8000", ...extra] = process.argv.slice(2);
const isPort = /^\d+$/.test(port) && Number(port) < 65536;
if (!folder || extra.length || folder.startsWith("-") || !isPort) fail("Usage: node serve.mjs FOLDER [PORT]");
checkSetup(folder);

// Nothing else is served, since the folder may be the model's own.
const files = new Map([
  ["/", new URL("index.html", import.meta.url)],
  ["/page.js", new URL("page.js", import.meta.url)],
  ...EXPORT_FILES.map((name) => [`/model/${name}`, join(folder, name)]),
  ...RUNTIME_FILES.map((name) => [
    `/node_modules/onnxruntime-web/dist/${name}`,
    new URL(name, import.meta.resolve("onnxruntime-web")),
  ]),
]);

const server = createServer(async (request, response) => {
  // Another site could otherwise point its own name at this address, and read the model.
  if (!/^(127\.0\.0\.1|localhost)(:\d+)?$/.test(request.headers.host)) return response.writeHead(403).end();
  const file = files.get(request.url.split("?")[0]);
  const content = file && (await readFile(file).catch(() => null));
  if (!content) return response.writeHead(404).end();
  const type = TYPES[extname(String(file))] ?? "application/octet-stream";
  response.writeHead(200, { "Content-Type": type, "Cache-Control": "no-cache" }).end(content);
});
server.on("error", (error) => fail(`Port ${port} cannot be used (${error.code}); give another after the folder.`));
server.listen(Number(port), "127.0.0.1", () => console.log(`Open http://127.0.0.1:${server.address().port}/`));
