// Reads a folder of `lightning-swem export --onnx`, in Node 20 or a browser:
//
//   import * as ort from "onnxruntime-web";
//   import { load } from "./served/swem.mjs";
//
//   const model = await load(ort);
//   await model.predict(["Great food."]); // [{ label: "positive", score: 0.98 }]
//
// This file turns rows into token ids, and outputs into labels. The model itself runs in onnxruntime.

const BATCH_TOKENS = 2048; // with padding; a longer row runs alone

/** Load the export that this file is part of, or the one at a folder's URL. `ort` is the onnxruntime module. */
export async function load(ort, folder = import.meta.url.replace(/[^/]*$/, "")) {
  const base = new URL(String(folder).replace(/\/?$/, "/"), globalThis.location?.href ?? import.meta.url);
  const [graph, config, definition, options] = await Promise.all([
    read(new URL("model.onnx", base), (bytes) => bytes),
    read(new URL("onnx_config.json", base), (bytes) => parseJson(decode(bytes))),
    read(new URL("tokenizer.json", base), (bytes) => JSON.parse(decode(bytes))),
    read(new URL("tokenizer_config.json", base), (bytes) => JSON.parse(decode(bytes))),
  ]);
  const tokenizer = new Tokenizer(definition, options);
  return new Model(ort, await ort.InferenceSession.create(graph), tokenizer, config);
}

async function read(url, parse) {
  try {
    if (url.protocol === "file:" && globalThis.process?.versions?.node) {
      const files = await import(/* webpackIgnore: true */ /* @vite-ignore */ "node:fs/promises");
      return parse(await files.readFile(url));
    }
    const response = await fetch(url, { cache: "no-cache" }); // or a cache could mix the files of two models
    if (!response.ok) throw new Error(`HTTP ${response.status}`);
    return parse(new Uint8Array(await response.arrayBuffer()));
  } catch (cause) {
    throw new Error(`${url} cannot be read: ${cause.message}`, { cause });
  }
}

/** Parse JSON, but keep as a string any integer that a number would round, such as a 64-bit id. */
export function parseJson(text) {
  const value = JSON.parse(text);
  if (!/\d{16}/.test(text)) return value;
  const isRounded = (token) => /^-?\d+$/.test(token) && !Number.isSafeInteger(Number(token));
  const tokens = /"[^"\\]*(?:\\.[^"\\]*)*"|[-\d][-+.\deE]*/g;
  return JSON.parse(text.replace(tokens, (token) => (isRounded(token) ? `"${token}"` : token)));
}

/** Scores an array of rows. A row is a string or a record; for a pair model, `[first, second]` or a record of both. */
class Model {
  #ort;
  #session;
  #tokenizer;

  constructor(ort, session, tokenizer, config) {
    this.#ort = ort;
    this.#session = session;
    this.#tokenizer = tokenizer;
    this.config = config;
    this.labels = config.labels;
    this.task = config.task;
    this.takesPairs = session.inputNames.includes("token_type_ids");
  }

  /** Return each row's `{ label, score }`, as the command `predict` does. Under multi-label both are arrays. */
  async predict(rows) {
    return (await this.#ranked(rows)).map(({ order, scores }) => {
      if (this.task === "regression") return { label: scores[0], score: null };
      if (this.task === "classification") return { label: this.labels[order[0]], score: scores[order[0]] };
      const given = order.filter((index) => scores[index] >= Math.fround(this.config.thresholds?.[index] ?? 0.5));
      return { label: given.map((index) => this.labels[index]), score: given.map((index) => scores[index]) };
    });
  }

  /** Return each row's `count` likeliest labels, each as `{ label, score }`. */
  async topK(rows, count = 5) {
    if (this.task === "regression") throw new Error("This model predicts a number, so it has no labels to rank.");
    return (await this.#ranked(rows)).map(({ order, scores }) =>
      order.slice(0, count).map((index) => ({ label: this.labels[index], score: scores[index] })),
    );
  }

  /** Return each row's probabilities in the order of `labels`, or its one number, as a Float32Array. */
  async scores(rows) {
    return (await this.#classify(rows)).map((outputs) => outputs.probabilities ?? outputs.logits);
  }

  /** Return each row's vector, as a Float32Array. */
  async encode(rows) {
    if (this.takesPairs) throw new Error("This model classifies pairs, and its export gives no vectors.");
    return (await this.#run(rows, ["pooler_output"])).map((outputs) => outputs.pooler_output);
  }

  /** Return a row's token ids, as one array for each of its texts. */
  tokenize(row) {
    const { columns, template } = this.config;
    const first = (text) => render(text, template, columns?.text ?? ["text"]);
    if (!this.takesPairs) return [this.#tokenizer.encode(first(row))];
    const pair = isRecord(row) ? [row, render(row, null, columns?.text_pair ?? ["text_pair"])] : row;
    if (!Array.isArray(pair) || pair.length !== 2 || typeof pair[1] !== "string") {
      throw new TypeError("This model classifies pairs, so a row must be [first, second] or a record of both.");
    }
    return [first(pair[0]), pair[1]].map((text) => this.#tokenizer.encode(text, { addSpecialTokens: false }));
  }

  async #ranked(rows) {
    return (await this.#classify(rows)).map(({ logits, probabilities }) => ({
      order: [...logits.keys()].sort((one, other) => logits[other] - logits[one]), // probabilities may round to ties
      scores: probabilities ?? logits,
    }));
  }

  #classify(rows) {
    if (!this.labels.length) throw new Error("This model is an embedder, so it has no labels; use encode.");
    return this.#run(rows, this.task === "regression" ? ["logits"] : ["logits", "probabilities"]);
  }

  /** Return, for each row, these outputs of the graph by their names. Rows of like lengths run together. */
  async #run(rows, names) {
    if (!Array.isArray(rows)) throw new TypeError("Expected an array of rows; put a single one in an array.");
    const waiting = Array.from(rows, (row, index) => {
      const [first, second = []] = this.tokenize(row);
      return { index, ids: first.concat(second), firstLength: first.length };
    });
    waiting.sort((one, other) => one.ids.length - other.ids.length);
    const results = rows.map(() => ({}));
    while (waiting.length) {
      const length = Math.max(waiting.at(-1).ids.length, 1);
      const batch = waiting.splice(-Math.ceil(BATCH_TOKENS / Math.max(length, 16)));
      const outputs = await this.#session.run(this.#inputs(batch, length), names);
      for (const name of names) {
        const { data, dims } = outputs[name];
        if (!data.every(Number.isFinite)) throw new Error("The model is damaged: its weights give NaN or infinity.");
        batch.forEach(({ index }, row) => (results[index][name] = data.slice(row * dims[1], (row + 1) * dims[1])));
      }
    }
    return results;
  }

  #inputs(batch, length) {
    const [ids, mask, sides] = [0, 1, 2].map(() => new BigInt64Array(batch.length * length));
    batch.forEach((row, number) => {
      const start = number * length;
      ids.set(row.ids.map(BigInt), start);
      mask.fill(1n, start, start + row.ids.length);
      sides.fill(1n, start + row.firstLength, start + row.ids.length);
    });
    const arrays = { input_ids: ids, attention_mask: mask, token_type_ids: sides };
    const tensor = (name) => new this.#ort.Tensor("int64", arrays[name], [batch.length, length]);
    return Object.fromEntries(this.#session.inputNames.map((name) => [name, tensor(name)]));
  }
}

// Records, by the rules of lightning_swem/modeling/records.py.

const FIRST_TOKEN = 0xf0000;
const RESERVED = /[\u{f0000}-\u{fffff}]/gu;
const NO_VALUE = new Set(["", "nan", "none", "null", "n/a", "#n/a", "<na>", "nat"]);
const DIGITS = String.raw`\d(?:_?\d)*`;
const DECIMAL = new RegExp(String.raw`^[-+]?(?:${DIGITS}(?:\.(?:${DIGITS})?)?|\.${DIGITS})(?:e[-+]?${DIGITS})?$`);

const isRecord = (value) => typeof value === "object" && value !== null && !Array.isArray(value);

/** Return a row's string. Without a template, a record's fields of these `names` are joined. */
function render(row, template, names) {
  if (typeof row === "string") return template ? row.replace(RESERVED, " ") : row;
  if (!isRecord(row)) throw new TypeError("A row must be a string or a record.");
  if (template) return renderRecord(row, template);
  const lacking = names.find((name) => !Object.hasOwn(row, name));
  if (lacking !== undefined) throw lackingField(lacking);
  const values = names.map((name) => row[name]).filter((value) => value != null && !Number.isNaN(value));
  return values.map(pythonString).join("\n");
}

function lackingField(name) {
  return new TypeError(`The record has no ${JSON.stringify(name)}, which the model reads; it may be null.`);
}

function renderRecord(record, { texts, features }) {
  const known = new Set([...texts, ...features.map(({ name }) => name)].map((name) => name.split(".")[0]));
  const isLacking = (name) => field(record, name) === null && !Object.hasOwn(record, name);
  const folded = (name) => name.toLowerCase().replace(/[ _-]/g, "");
  const unread = Object.keys(record).filter((name) => !known.has(name)).map(folded);
  const lacking = texts.filter(isLacking);
  if (lacking.length === texts.length || (lacking.length && unread.length)) throw lackingField(lacking[0]);
  const respelt = features.find(({ name }) => isLacking(name) && unread.includes(folded(name)));
  if (respelt) throw lackingField(respelt.name);

  const token = (place) => String.fromCodePoint(FIRST_TOKEN + place);
  const parts = texts.flatMap((name, place) => {
    const value = field(record, name);
    const text = typeof value === "string" || categoryOf(value) !== null ? pythonString(value) : "";
    return [token(place), text.replace(RESERVED, " ")];
  });
  if (features.length) parts.push(token(texts.length));
  let start = texts.length + 1;
  for (const feature of features) {
    parts.push(token(start + placeOf(field(record, feature.name), feature)));
    start += 2 + (feature.values?.length || 1 + (feature.edges?.length ?? 0));
  }
  return parts.join(" ");
}

function field(record, name) {
  if (!isRecord(record)) return null;
  if (Object.hasOwn(record, name)) return record[name] ?? null;
  const [, first, rest] = /^([^.]*)\.(.*)$/s.exec(name) ?? [];
  return rest !== undefined && Object.hasOwn(record, first) ? field(record[first], rest) : null;
}

/** Return which of a feature's tokens a value gets: 0 for none, 1 for an unseen one, and then its own or its bin's. */
function placeOf(value, { values, edges }) {
  const category = categoryOf(value);
  if (category === null) return 0;
  if (!edges) return 2 + values.indexOf(category);
  const number = numberOf(category);
  return number === null ? 0 : 2 + edges.filter((edge) => !(number < edge)).length;
}

function categoryOf(value) {
  const stripped = trim(pythonString(value).normalize("NFKC"), /[\p{White_Space}\x1c-\x1f]/u);
  const text = stripped.toLowerCase().replace(/^(-?\p{Nd}+)\.0+$/u, "$1");
  return NO_VALUE.has(text) ? null : text;
}

/** Return the number that Python's `float` reads, or null, without any currency, percent sign or digit groups. */
function numberOf(category) {
  const ascii = category.replace(/\p{Nd}/gu, (digit) => {
    let first = digit.codePointAt(0); // each script's digits stand in order, from its zero
    while (/\p{Nd}/u.test(String.fromCodePoint(first - 1))) first--;
    return (digit.codePointAt(0) - first) % 10;
  });
  const digits = ascii.replace(/[ '$€£¥%]/g, "");
  const thousands = /\.\d{3},\d/.test(digits) ? /\./g : /,(?=\d{3}(?!\d))/g;
  const text = digits.replace(thousands, "").replaceAll(",", ".");
  if (/^[-+]?(inf|infinity|nan)$/.test(text)) return Number(text.replace(/inf.*/, "Infinity"));
  return DECIMAL.test(text) ? Number(text.replaceAll("_", "")) : null;
}

/** Spell a value as Python's `str` does. A whole number counts as an integer. */
function pythonString(value) {
  const item = (inner) => (typeof inner === "string" ? pythonLiteral(inner) : pythonString(inner));
  if (value == null) return "None";
  if (typeof value === "boolean") return value ? "True" : "False";
  if (Array.isArray(value)) return `[${value.map(item).join(", ")}]`;
  if (isRecord(value)) return `{${Object.entries(value).map((entry) => entry.map(item).join(": ")).join(", ")}}`;
  if (typeof value !== "number") return String(value);
  if (!Number.isFinite(value)) return String(value).toLowerCase().replace("infinity", "inf");
  return value && Math.abs(value) < 1e-4 ? value.toExponential().replace(/-(\d)$/, "-0$1") : String(value);
}

function pythonLiteral(text) {
  const quote = text.includes("'") && !text.includes('"') ? '"' : "'";
  const names = { " ": " ", "\n": "\\n", "\r": "\\r", "\t": "\\t", "\\": "\\\\", [quote]: `\\${quote}` };
  const escaped = text.replace(new RegExp(String.raw`[\p{C}\p{Z}\\${quote}]`, "gu"), (character) => {
    const point = character.codePointAt(0);
    const [letter, width] = point < 0x100 ? ["x", 2] : point < 0x10000 ? ["u", 4] : ["U", 8];
    return names[character] ?? `\\${letter}${point.toString(16).padStart(width, "0")}`;
  });
  return quote + escaped + quote;
}

// The tokenizer. Each step follows the `tokenizers` library of Python, which Hugging Face's JavaScript port does not.

/** Runs a tokenizer.json. It refuses one with a step that it lacks. */
export class Tokenizer {
  constructor(definition, options = {}) {
    this.normalize = build(NORMALIZERS, definition.normalizer) ?? ((text) => text);
    this.split = build(PRE_TOKENIZERS, definition.pre_tokenizer) ?? ((text) => [text]);
    this.encodeWord = build(MODELS, definition.model);
    this.addSpecialTokens = build(POST_PROCESSORS, definition.post_processor) ?? ((ids) => ids);
    const added = definition.added_tokens ?? [];
    const raw = added.filter((token) => !token.normalized);
    const normalized = added.filter((token) => token.normalized);
    const spelled = normalized.map((token) => ({ ...token, content: this.normalize(token.content) }));
    this.findRaw = addedTokenFinder(raw, options.split_special_tokens);
    this.findNormalized = addedTokenFinder(spelled, options.split_special_tokens);
  }

  /** Return a text's ids. */
  encode(text, { addSpecialTokens = true } = {}) {
    const ids = this.findRaw(text.toWellFormed()).flatMap((section, place) => {
      if (typeof section === "number") return section;
      // A text's start is lost if the normalizer drops its first character.
      const isStart = () => !place && this.normalize(section) !== this.normalize(section.replace(/^./su, ""));
      return this.findNormalized(this.normalize(section)).flatMap((part, later) => {
        if (typeof part === "number") return part;
        return this.split(part, () => !later && isStart()).flatMap(this.encodeWord);
      });
    });
    return addSpecialTokens ? this.addSpecialTokens(ids) : ids;
  }
}

function build(steps, step) {
  if (!step) return null;
  if (!Object.hasOwn(steps, step.type)) throw unsupported(`step ${step.type}`);
  return steps[step.type](step);
}

function unsupported(what) {
  return new Error(`This model's tokenizer has the ${what}, which does not run in JavaScript.`);
}

const decode = (bytes) => new TextDecoder("utf-8", { ignoreBOM: true }).decode(bytes);
const utf8 = TextEncoder.prototype.encode.bind(new TextEncoder());
const escape = (text) => text.replace(/[^\w]/gu, (character) => `\\u{${character.codePointAt(0).toString(16)}}`);
const regex = (source) => new RegExp(source, "gv");
const chain = (steps) => (value) => steps.reduce((result, step) => step(result), value);
const characters = (ranges) => `[${ranges.replace(/\w+/g, "\\u{$&}").replace(/\s/g, "")}]`;

function trim(text, space = /\p{White_Space}/u, { left = true, right = true } = {}) {
  let start = 0;
  let end = text.length;
  while (left && start < end && space.test(text[start])) start++;
  while (right && start < end && space.test(text[end - 1])) end--;
  return text.slice(start, end);
}

// `tokenizers` has older Unicode tables than JavaScript, and of several ages. These cover what each of them lacks.
const NEW_TO_PATTERNS = characters(`88f c5c cdc 1acf-1aeb 20c1 2b96 a7ce-a7cf a7d2 a7d4 a7f1 fbc3-fbd2 fd90-fd91
  fdc8-fdce 10940-10959 10ec5-10efb 11b60-11b67 11db0-11de9 16ea0-16ed3 16ff2-16ff6 187f8-187ff 18d09-18df2 1ccfa-1ccfc
  1ceba-1cef0 1e6c0-1e6ff 1f6d8 1f777-1f77a 1f8d0-1f8d8 1fa54-1fa57 1fa8a-1fa8e 1fac8-1facd 1faea-1faef 1fbfa
  2b73a-2b73f 2cea2-2cead 323b0-33479`);
const NEW_TO_FORMS = characters(`7fd 897-8d3 9fe c3c d3b-d3c eba 1715 1abf-1aeb 1df6-1dfa 32ff a7f1-a7f4 a82c ab69
  105c9-107ba 10d24-10f85 11070 1133b 11382-113d0 1145e 11839-11a99 11d42-1612f 16d63-16ff1 1ccd6-1ccf9 1e030-1e6f5
  1f16c 1fbf0-1fbf9`);
const NEW_MARKS = characters(`7fd 897-8d3 9fe afa-aff b55 c04-c3c cf3-d00 d3b-d3c d81 eba ece 1715 180f 1abf-1aeb 1cf7
  1df6-1dfa a82c a8ff 10d24-10f85 11070-11074 110c2 11145-11146 111c9 111ce-111cf 11241 1133b 113b8-113e2 1145e
  1182c-11b67 11d31-1612f 16f4f 16f7f-16f87 16fe4-16ff1 1cf00-1cf46 1e08f-1e6f5`);
const NEW_ACCENTS = characters(`8d4-8e1 180f-1886 1dfb a8c5 a9bd 1123e 113bb-1145e 1182f-1612f 1e000-1e6f5
  1e944-1e94a`);
const NEW_PUNCTUATION = characters(`61d 9fd-a76 c77-c84 1b4e-1b4f 1b7d-1b7f 2e43-2e5d 10d6e-10f89 113d4-1145d
  11660-116b9 1183b-11fff 12ff1-12ff2 16d6d-16fe2 1e5ff-1e95f`);

const MARK = regex(String.raw`[[\p{M}--${NEW_MARKS}]\u1cf2\u1cf3]`);
const ACCENT = regex(String.raw`[[\p{Mn}--${NEW_MARKS}--${NEW_ACCENTS}]\u1734\u{1171e}]`);
const CONTROL = regex(String.raw`[[\p{Cc}\p{Cf}\p{Co}\ufffd]--${characters("9 a d 890-891 8e2 110cd 13430-1343f")}]`);
const CHINESE = regex(characters("3400-4dbf 4e00-9fff f900-faff 20000-2a6df 2a700-2b81f 2b920-2ceaf 2f800-2fa1f"));
const PUNCTUATION = regex(`[[\\p{P}--${NEW_PUNCTUATION}]${characters("21-2f 3a-40 5b-60 7b-7e 166d 111c9")}]`);
const SPACE = /\p{White_Space}/gu;
const WORD = String.raw`\p{Alphabetic}\p{M}\p{Nd}\p{Pc}\p{Join_Control}`;
const UNKNOWN_TO_PATTERNS = regex(NEW_TO_PATTERNS);
const UNKNOWN_TO_FORMS = regex(`(${NEW_TO_FORMS})`);

const ESCAPES = { s: "\\p{White_Space}", S: "\\P{White_Space}", d: "\\p{Nd}", D: "\\P{Nd}", A: "^", z: "$" };
const OUTSIDE_CLASSES = { ".": "[^\\n]", "^": "(?<![^\\n])", $: "(?![^\\n])" };
const CASES = { s: "[sS\u017f]", k: "[kK\u212a]" };

/** Compile a pattern of a tokenizer.json, whose regular expressions are Oniguruma's. */
function compile(pattern) {
  if (pattern.String !== undefined) return regex(escape(pattern.String));
  let depth = 0; // of character classes, whose operands each get brackets of their own
  const translate = (piece) => {
    const [, letter, name] = /^\\([a-zA-Z])(?:\{(.*)\})?$/.exec(piece) ?? [];
    if (letter === "x" && name) return `\\u{${name}}`;
    if (letter && name) return `\\${letter}{${isProperty(name) ? "" : "Script="}${name}}`;
    if (letter && !/[sSdDAznrtfux]/.test(letter)) throw new SyntaxError(piece);
    if (letter) return ESCAPES[letter] ?? piece;
    if (piece[0] === "\\") return escape(piece.slice(1));
    if (piece === "[:") throw new SyntaxError(piece);
    if (piece[0] === "[") {
      depth++;
      return `${piece}[`;
    }
    if (!depth) return OUTSIDE_CLASSES[piece] ?? piece;
    if (piece === "&&") return "]&&[";
    if (piece !== "]") return piece === "-" ? piece : escape(piece);
    depth--;
    return "]]";
  };
  const eitherCase = (letter) => CASES[letter] ?? `[${letter}${letter.toUpperCase()}]`;
  const source = pattern.Regex.replace(/\(\?i:([a-z'|]*)\)/g, (_, text) => `(?:${text.replace(/\w/g, eitherCase)})`);
  try {
    return regex(source.replace(/\\[pPx]\{[^}]*\}|\\.|\[[\^:]?|&&|./gsu, translate));
  } catch {
    throw unsupported(`pattern ${pattern.Regex}`);
  }
}

function isProperty(name) {
  try {
    return Boolean(regex(`\\p{${name}}`));
  } catch {
    return false;
  }
}

/** Cut a text into what a pattern matches and what lies between, each as [text, whether it is a match]. */
function cut(text, pattern) {
  const known = text.replace(UNKNOWN_TO_PATTERNS, (found) => (found.length > 1 ? "\u{10ffff}" : "\uffff"));
  const parts = [];
  let end = 0;
  for (const { index, 0: match } of known.matchAll(pattern)) {
    if (index > end) parts.push([text.slice(end, index), false]);
    end = index + match.length;
    parts.push([text.slice(index, end), true]);
  }
  if (end < text.length) parts.push([text.slice(end), false]);
  return parts;
}

// Whether a part joins the one before it, from whether each of the two is a delimiter.
const JOINS = {
  Removed: () => false,
  Isolated: () => false,
  MergedWithPrevious: (before, current) => current && !before,
  MergedWithNext: (before, current) => before && !current,
  Contiguous: (before, current) => before === current,
};

function splitter(pattern, behavior, invert = false) {
  return (text) => {
    const pieces = [];
    let before;
    for (const [part, isMatch] of cut(text, pattern)) {
      const isDelimiter = isMatch !== invert;
      if (pieces.length && JOINS[behavior](before, isDelimiter)) pieces[pieces.length - 1] += part;
      else if (!isDelimiter || behavior !== "Removed") pieces.push(part);
      before = isDelimiter;
    }
    return pieces.filter(Boolean);
  };
}

/** Return a function that cuts a text into the ids of these added tokens, and the strings between them. */
function addedTokenFinder(tokens, splitsSpecial) {
  const byContent = new Map(tokens.filter(({ content }) => content).map((token) => [token.content, token]));
  const longestFirst = [...byContent.keys()].sort((one, other) => other.length - one.length);
  const pattern = new RegExp(longestFirst.map(escape).join("|") || "(?!)", "gu");
  const beside = new RegExp(`[${WORD}]`, "u");
  return (text) => {
    const parts = [];
    let done = 0;
    for (const { index, 0: content } of text.matchAll(pattern)) {
      const token = byContent.get(content);
      const end = index + content.length;
      const neighbours = [[...text.slice(Math.max(index - 2, 0), index)].at(-1), [...text.slice(end, end + 2)][0]];
      if ((token.special && splitsSpecial) || (token.single_word && beside.test(neighbours.join("")))) continue;
      parts.push(trim(text.slice(done, index), undefined, { left: false, right: Boolean(token.lstrip) }), token.id);
      done = text.length - trim(text.slice(end), undefined, { left: Boolean(token.rstrip), right: false }).length;
    }
    return [...parts, text.slice(done)].filter((part) => part !== "");
  };
}

function normalForm(form) {
  const normalize = (part, place) => (place % 2 ? part : part.normalize(form));
  return (text) => text.split(UNKNOWN_TO_FORMS).map(normalize).join("");
}

const lowercase = (text) => text.replaceAll("\u03a3", "\u03c3").toLowerCase(); // a final sigma is like any other

const NORMALIZERS = {
  Sequence: ({ normalizers }) => chain(normalizers.map((step) => build(NORMALIZERS, step))),
  NFC: () => normalForm("NFC"),
  NFD: () => normalForm("NFD"),
  NFKC: () => normalForm("NFKC"),
  NFKD: () => normalForm("NFKD"),
  Lowercase: () => lowercase,
  StripAccents: () => (text) => text.replace(MARK, ""),
  Strip: (step) => (text) => trim(text, undefined, { left: step.strip_left, right: step.strip_right }),
  Prepend: (step) => (text) => text && step.prepend + text,
  Replace(step) {
    const pattern = compile(step.pattern);
    const replace = ([part, isMatch]) => (isMatch ? step.content : part);
    return (text) => cut(text, pattern).map(replace).join("");
  },
  Nmt() {
    const dropped = regex(characters("1-8 b e-1f 7f 8f 9f"));
    const spaces = regex(characters("9 a c d 1680 200b-200f 2028 2029 2581 feff fffd"));
    return (text) => text.replace(dropped, "").replace(spaces, " ");
  },
  BertNormalizer(step) {
    const steps = [];
    if (step.clean_text) steps.push((text) => text.replace(CONTROL, "").replace(SPACE, " "));
    if (step.handle_chinese_chars) steps.push((text) => text.replace(CHINESE, " $& "));
    if (step.strip_accents ?? step.lowercase) steps.push(normalForm("NFD"), (text) => text.replace(ACCENT, ""));
    if (step.lowercase) steps.push(lowercase);
    return chain(steps);
  },
  // SentencePiece's table is a double-array trie over UTF-8. Its values point at replacements, which end in zeros.
  Precompiled(step) {
    const bytes = Uint8Array.from(atob(step.precompiled_charsmap), (byte) => byte.charCodeAt(0));
    const [size] = new Uint32Array(bytes.buffer, 0, 1);
    const units = new Uint32Array(bytes.buffer, 4, size / 4);
    const offset = (unit) => (unit >>> 10) << ((unit & 0x200) >>> 6);
    const replacement = (text) => {
      let node = offset(units[0]);
      for (const byte of utf8(text)) {
        const unit = units[node ^ byte];
        if (!byte || (unit & 0x800000ff) !== byte) break;
        node ^= byte ^ offset(unit);
        const start = 4 + size + (units[node] & 0x7fffffff);
        if (unit & 0x100) return decode(bytes.subarray(start, bytes.indexOf(0, start)));
      }
      return null;
    };
    const byCharacter = (text) => text.replace(/./gsu, (character) => replacement(character) ?? character);
    const byGrapheme = ({ segment: text }) => (utf8(text).length < 6 ? replacement(text) : null) ?? byCharacter(text);
    const graphemes = new Intl.Segmenter(); // which is slow on a long text, so it gets a word at a time
    return (text) => text.replace(/ ?[^ ]+| /g, (word) => Array.from(graphemes.segment(word), byGrapheme).join(""));
  },
};

// Each gives a function of a text, and of a function that tells whether that text opens the whole one.
const PRE_TOKENIZERS = {
  Sequence: ({ pretokenizers }) => inTurn(pretokenizers.map((step) => build(PRE_TOKENIZERS, step))),
  Split: (step) => splitter(compile(step.pattern), step.behavior, step.invert),
  Whitespace: () => splitter(regex(`[${WORD}]+|[^${WORD}\\p{White_Space}]+`), "Removed", true),
  WhitespaceSplit: () => splitter(SPACE, "Removed"),
  Punctuation: (step) => splitter(PUNCTUATION, step.behavior ?? "Isolated"),
  BertPreTokenizer: () => inTurn([splitter(SPACE, "Removed"), splitter(PUNCTUATION, "Isolated")]),
  Digits: (step) => (text) => text.split(step.individual_digits ? /(\p{N})/u : /(\p{N}+)/u).filter(Boolean),
  Metaspace({ replacement, prepend_scheme: scheme = "always", split = true }) {
    const words = splitter(compile({ String: replacement }), "MergedWithNext");
    return (text, isStart) => {
      let marked = text.replaceAll(" ", () => replacement);
      const lacksMark = !marked.startsWith(replacement);
      if (lacksMark && (scheme === "always" || (scheme === "first" && isStart()))) marked = replacement + marked;
      return split ? words(marked) : [marked];
    };
  },
  ByteLevel({ add_prefix_space: addsSpace, use_regex: splits = true }) {
    const source = String.raw`'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+`;
    const words = splitter(compile({ Regex: source }), "Isolated");
    let spare = 256; // a byte that is no visible character gets the next one from here
    const isVisible = (byte) => (byte > 32 && byte < 127) || (byte > 160 && byte !== 173);
    const alphabet = Array.from({ length: 256 }, (_, byte) => String.fromCharCode(isVisible(byte) ? byte : spare++));
    const spell = (word) => Array.from(utf8(word), (byte) => alphabet[byte]).join("");
    return (text) => {
      const spaced = addsSpace && !text.startsWith(" ") ? ` ${text}` : text;
      return (splits ? words(spaced) : [spaced]).map(spell);
    };
  },
};

function inTurn(steps) {
  return (text, isStart) => {
    let pieces = [text];
    for (const step of steps) {
      pieces = pieces.flatMap((piece, later) => step(piece, () => !later && text.startsWith(piece) && isStart()));
    }
    return pieces;
  };
}

/** Return a function that gives the ids of a text's bytes, or null if the vocabulary lacks one or has no fallback. */
function byteFallback(model, vocabulary) {
  const name = (byte) => `<0x${byte.toString(16).toUpperCase().padStart(2, "0")}>`;
  const byteIds = Array.from({ length: 256 }, (_, byte) => vocabulary.get(name(byte)));
  return (text) => {
    const ids = model.byte_fallback ? Array.from(utf8(text), (byte) => byteIds[byte]) : [undefined];
    return ids.includes(undefined) ? null : ids;
  };
}

function required(unknownId) {
  if (unknownId == null) throw new Error("The tokenizer has no id for a character of this text.");
  return unknownId;
}

// Each gives a function from a word to its ids.
const MODELS = {
  WordLevel(model) {
    const vocabulary = new Map(Object.entries(model.vocab));
    return (word) => [vocabulary.get(word) ?? required(vocabulary.get(model.unk_token))];
  },
  WordPiece(model) {
    const vocabulary = new Map(Object.entries(model.vocab));
    const unknown = () => [required(vocabulary.get(model.unk_token))];
    return (word) => {
      const letters = [...word];
      if (letters.length > model.max_input_chars_per_word) return unknown();
      const ids = [];
      for (let start = 0, end; start < letters.length; start = end) {
        const piece = () => (start ? model.continuing_subword_prefix : "") + letters.slice(start, end).join("");
        for (end = letters.length; end > start && !vocabulary.has(piece()); ) end--;
        if (end === start) return unknown();
        ids.push(vocabulary.get(piece()));
      }
      return ids;
    };
  },
  BPE(model) {
    if (model.dropout) throw unsupported("setting dropout");
    const vocabulary = new Map(Object.entries(model.vocab));
    const bytesOf = byteFallback(model, vocabulary);
    const prefix = model.continuing_subword_prefix ?? "";
    const merges = new Map(); // by the ids of two neighbours: the merge's rank, and the id that it makes
    model.merges.forEach((merge, rank) => {
      const [left, right] = Array.isArray(merge) ? merge : merge.split(" ");
      const id = vocabulary.get(left + right.slice(prefix.length));
      merges.set(`${vocabulary.get(left)} ${vocabulary.get(right)}`, { rank, id });
    });
    return (word) => {
      if (model.ignore_merges && vocabulary.has(word)) return [vocabulary.get(word)];
      const ids = [];
      let unknowns = []; // they wait for the next character that is known, or for the end
      [...word].forEach((letter, place, { length }) => {
        const piece = (place ? prefix : "") + letter + (place === length - 1 ? (model.end_of_word_suffix ?? "") : "");
        const bytes = vocabulary.has(piece) ? null : bytesOf(piece);
        if (vocabulary.has(piece)) {
          ids.push(...unknowns.splice(0), vocabulary.get(piece));
        } else if (bytes) {
          ids.push(...bytes);
        } else if (model.unk_token != null) {
          if (!model.fuse_unk) ids.push(...unknowns);
          unknowns = [required(vocabulary.get(model.unk_token))];
        }
      });
      ids.push(...unknowns);
      return merges.size ? applyMerges(ids, merges) : ids;
    };
  },
  Unigram(model) {
    const vocabulary = new Map(model.vocab.map(([piece], id) => [piece, id]));
    const bytesOf = byteFallback(model, vocabulary);
    const longest = model.vocab.reduce((most, [piece]) => Math.max(most, piece.length), 1);
    const unknownScore = model.vocab.reduce((least, [, score]) => Math.min(least, score), Infinity) - 10;
    return (word) => {
      const letters = [...word];
      const best = [{ score: 0 }]; // for each length, the last piece of the best way to spell so many letters
      letters.forEach((_, start) => {
        let piece = "";
        for (let end = start + 1; end <= letters.length && piece.length < longest; end++) {
          piece += letters[end - 1];
          const id = vocabulary.get(piece);
          if (id === undefined && end > start + 1) continue;
          const score = best[start].score + (id === undefined ? unknownScore : model.vocab[id][1]);
          if (!best[end] || score > best[end].score) best[end] = { score, start, piece, id: id ?? model.unk_id };
        }
      });
      const pieces = [];
      for (let end = letters.length; end > 0; end = best[end].start) {
        const joinsUnknown = best[end].id === model.unk_id && pieces.at(-1)?.id === model.unk_id;
        if (joinsUnknown) pieces.at(-1).piece = best[end].piece + pieces.at(-1).piece;
        else pieces.push(best[end]);
      }
      return pieces.reverse().flatMap(({ piece }) => vocabulary.get(piece) ?? bytesOf(piece) ?? required(model.unk_id));
    };
  },
};

/** Merge neighbours by rank, and then from the left. A word may be a whole text, so they wait in a heap. */
function applyMerges(ids, merges) {
  const next = ids.map((_, place) => place + 1);
  const previous = ids.map((_, place) => place - 1);
  const heap = []; // of rank * ids.length + place
  const mergeAt = (place) => merges.get(`${ids[place]} ${ids[next[place]]}`);
  const offer = (place) => mergeAt(place) && pushOnHeap(heap, mergeAt(place).rank * ids.length + place);
  ids.forEach((_, place) => offer(place));
  while (heap.length) {
    const key = popFromHeap(heap);
    const place = key % ids.length;
    const merge = mergeAt(place);
    if (merge?.rank !== (key - place) / ids.length) continue; // one of its two has since been merged
    ids[place] = merge.id;
    ids[next[place]] = null;
    next[place] = next[next[place]];
    previous[next[place]] = place;
    offer(previous[place]);
    offer(place);
  }
  return ids.filter((id) => id !== null);
}

function pushOnHeap(heap, key) {
  let at = heap.length;
  for (; at && heap[(at - 1) >> 1] > key; at = (at - 1) >> 1) heap[at] = heap[(at - 1) >> 1];
  heap[at] = key;
}

function popFromHeap(heap) {
  const [least] = heap;
  const key = heap.pop();
  let at = 0;
  for (let child = 1; child < heap.length; child = 2 * at + 1) {
    if (heap[child + 1] < heap[child]) child++;
    if (key <= heap[child]) break;
    heap[at] = heap[child];
    at = child;
  }
  if (heap.length) heap[at] = key;
  return least;
}

const between = (step) => (ids) => [step.cls[1], ...ids, step.sep[1]];

const POST_PROCESSORS = {
  Sequence: ({ processors }) => chain(processors.map((step) => build(POST_PROCESSORS, step))),
  ByteLevel: () => (ids) => ids,
  BertProcessing: between,
  RobertaProcessing: between,
  TemplateProcessing: (step) => (ids) =>
    step.single.flatMap((part) => (part.Sequence ? ids : step.special_tokens[part.SpecialToken.id].ids)),
};
