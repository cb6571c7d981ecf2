// This is no module, so that it runs and can say what is wrong even if the page is opened as a file.

const RUNTIME = "./node_modules/onnxruntime-web/dist/ort.wasm.bundle.min.mjs";
const EXPORT = "./model/swem.mjs";
const SHOWN = 5; // labels, unless more are predicted

const statusLine = document.getElementById("status");
const labelList = document.getElementById("labels");

function say(state, message) {
  statusLine.dataset.state = state;
  statusLine.textContent = message;
}

/** Make an element. A child that is a string stays text, whatever markup it holds. */
function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

/** Add a box for each field that the model reads, and return the boxes. */
function addFields({ config: { template, columns }, takesPairs }) {
  const texts = [...(template?.texts ?? columns?.text ?? ["text"])];
  if (takesPairs) texts.push(...(columns?.text_pair ?? ["text_pair"]));
  // A browser's spelling checker may send a text away.
  const box = (tag, name) => element(tag, { name, dir: "auto", spellcheck: false, autocomplete: "off" });
  const boxes = texts.map((name) => Object.assign(box("textarea", name), { rows: texts.length > 1 ? 2 : 4 }));
  for (const { name, values = [] } of template?.features ?? []) {
    const options = values.map((value) => element("option", { value }));
    const list = document.body.appendChild(element("datalist", { id: `values-${boxes.length}` }, ...options));
    boxes.push(box("input", name));
    boxes.at(-1).setAttribute("list", list.id);
  }
  document.getElementById("fields").append(...boxes.map((field) => element("label", {}, field.name, field)));
  return boxes;
}

function entry(label, value, isPredicted) {
  const parts = [element("bdi", {}, String(label)), element("span", {}, value)];
  return element("li", { className: isPredicted ? "predicted" : "" }, ...parts);
}

/** Return a sentence about a record's answer, and the list's entries. */
async function answer(model, record) {
  const [result] = await model.predict([record]);
  if (model.task === "regression") {
    return ["The predicted number:", [entry(model.labels[0], String(Number(result.label.toPrecision(4))), true)]];
  }
  const predicted = [result.label].flat();
  const [ranked] = await model.topK([record], model.labels.length);
  const shown = ranked.filter(({ label }, rank) => rank < SHOWN || predicted.includes(label));
  const entries = shown.map(({ label, score }) => {
    const item = entry(label, `${(100 * score).toFixed(1)}%`, predicted.includes(label));
    item.appendChild(element("div", { className: "bar" })).style.setProperty("--share", `${100 * score}%`);
    return item;
  });
  if (model.task === "classification") return ["The likeliest labels:", entries];
  return [predicted.length ? "The labels in bold reach their thresholds:" : "No label reaches its threshold:", entries];
}

async function start() {
  if (location.protocol === "file:") throw new Error("The page needs a server: run npm start -- FOLDER.");
  const [ort, { load }] = await Promise.all([import(RUNTIME), import(EXPORT)]);
  ort.env.wasm.numThreads = 1;
  const model = await load(ort);
  if (!model.labels.length) throw new Error("It is an embedder, so it has no labels.");
  const boxes = addFields(model);
  let latest = 0;

  async function update() {
    const turn = ++latest;
    const record = Object.fromEntries(boxes.map(({ name, value }) => [name, value]));
    const isBlank = boxes.every(({ value }) => !value.trim());
    try {
      const [message, entries] = isBlank ? ["Ready. Start typing.", []] : await answer(model, record);
      if (turn !== latest) return;
      say("ready", message);
      labelList.replaceChildren(...entries);
    } catch (error) {
      if (turn !== latest) return;
      say("failed", `This text could not be scored. ${error.message ?? error}`);
      labelList.replaceChildren();
    }
  }

  document.getElementById("fields").addEventListener("input", update);
  boxes[0].focus();
  await update();
}

start().catch((error) => say("failed", `The model could not be loaded. ${error.message ?? error}`));
