// A served model's own maps, by stack, layer and head; and its output with some heads switched off.
"use strict";

const model = JSON.parse(byId("form").dataset.model), depths = Object.fromEntries(model.depths);
const STACKS = {
  encoder: ["Encoder", "Each token of the input (down) weighs all of them (across)."],
  decoder: ["Decoder", "Each token (down) weighs itself and those before it (across)."],
  cross: ["Cross", "As it writes each token (down), the decoder weighs those of the input (across)."],
};
const MEAN = -1; // in the place of a head

let stack = Object.keys(depths).at(-1), layer = Math.floor(depths[stack] / (model.pictures ? 3 : 2)), head = MEAN;
if (model.sound) [layer, head] = model.sound.aligned.at(-1); // one that is known to follow the speech
let input, plain, current; // what was asked; its answer with every head on; and its answer as they are now
let off = [], turn = 0, token = 0; // `token` is the query whose weights are drawn over a picture
const matrix = model.pictures ? null : new (model.sound ? SoundMap : Matrix)(byId("view"), read);

const isOff = (...place) => off.some((each) => `${each}` === `${place}`);
const headsOf = (chosen) => (chosen === MEAN ? range(model.heads) : [chosen]);
const areOff = (itsLayer, chosen) => headsOf(chosen).every((each) => isOff(stack, itsLayer, each));
const side = () => Math.sqrt(current.stacks[stack].keys.length - 1); // of a picture, in patches

/** A function from a row and a column to the weight. Null if the layer has no map. */
function weightsOf(itsLayer, chosen) {
  const { layers, queries, keys } = current.stacks[stack], size = queries.length * keys.length;
  if (typeof layers[itsLayer] === "string") layers[itsLayer] = new Int16Array(decoded(layers[itsLayer]));
  const steps = layers[itsLayer], heads = headsOf(chosen);
  return steps && ((row, column) =>
    heads.reduce((sum, each) => sum + steps[each * size + row * keys.length + column], 0) / heads.length / 32767);
}

/** The chosen token's weight on each patch, as a share of its greatest. */
function patchShares(weight) {
  const count = side(), weights = range(count ** 2).map((patch) => weight(token, 1 + patch));
  const most = Math.max(...weights) || 1;
  return (row, column) => weights[row * count + column] / most;
}

const shade = (weight) => (row, column) => {
  const value = weight(row, column);
  return Math.sign(value) * Math.abs(value) ** 0.6;
};

function thumbnail(itsLayer, chosen) {
  const weight = weightsOf(itsLayer, chosen), { queries, keys } = current.stacks[stack], canvas = element("canvas");
  if (!weight) return paint(canvas, 1, 1, () => 0);
  return model.pictures ? paint(canvas, side(), side(), patchShares(weight))
    : paint(canvas, queries.length, keys.length, shade(weight));
}

function drawHeads() {
  const columns = [...range(model.heads), MEAN], grid = byId("heads"), hadFocus = grid.contains(document.activeElement);
  const cell = (itsLayer, chosen) => element("label", { class: areOff(itsLayer, chosen) && "off" },
    thumbnail(itsLayer, chosen),
    element("input", {
      type: "radio", name: "head", checked: itsLayer === layer && chosen === head,
      "aria-label": `Layer ${itsLayer}, ${chosen === MEAN ? "mean" : `head ${chosen}`}`,
      change: () => {
        [layer, head] = [itsLayer, chosen];
        drawMap();
      },
      keydown: (event) => { // a grid, where radio buttons would only go along
        const place = moved(event, itsLayer, columns.indexOf(chosen), depths[stack], columns.length);
        const next = place && grid.elements[place[0] * columns.length + place[1]];
        next?.focus();
        next?.click();
      },
    }));
  fill(grid, element("span"), columns.map((each) => element("span", {}, each === MEAN ? "all" : each)),
    range(depths[stack]).map((index) => [element("span", {}, index), columns.map((each) => cell(index, each))]));
  grid.style.setProperty("--heads", columns.length);
  if (hadFocus) grid.querySelector(":checked").focus();
}

function read(row, column) {
  const { queries, keys } = current.stacks[stack];
  fill(byId("reading"), element("q", {}, visible(queries[row])),
    ` gives ${percent(weightsOf(layer, head)(row, column))} of its weight to `, element("q", {}, visible(keys[column])));
}

function drawPicture(weight) {
  const count = side(), share = patchShares(weight), weights = range(count ** 2 + 1).map((key) => weight(token, key));
  byId("picture").src = current.picture;
  paint(byId("shade"), count, count, (row, column) => 0.82 * (1 - share(row, column) ** 0.7), [8, 12, 22]);
  byId("patch").hidden = !token;
  byId("patch").style.cssText = `--side: ${count}; --row: ${Math.floor((token - 1) / count)}; --column: ${(token - 1) % count}`;
  read(token, weights.indexOf(Math.max(...weights)));
  if (token) byId("reading").append(" ", element("button", { click: () => look(0) }, "Back to the class token"));
}

function drawMap() {
  const weight = weightsOf(layer, head), { queries, keys } = current.stacks[stack];
  byId("title").textContent = `Layer ${layer}, ${head === MEAN ? "mean of the heads" : `head ${head}`}`;
  byId("off-label").textContent = head === MEAN ? "Switch them all off" : "Switch it off";
  byId("off").disabled = !weight; // such a layer may have no heads either
  byId("off").checked = areOff(layer, head);
  byId("view").hidden = byId("reading").hidden = !weight;
  byId("meaning").textContent = !weight ? "This layer records no weights over the tokens, so it has no map."
    : model.pictures ? "The picture is lit where the class token looks. Choose a patch to see where that looks."
    : model.sound ? "As it writes each word (down), the decoder weighs each moment of the sound (across). A row lacks what went to the silence that pads the sound."
    : STACKS[stack][1];
  if (!weight) return;
  if (model.pictures) return drawPicture(weight);
  matrix.show(queries, keys, shade(weight), (row, column) => brief(weight(row, column), 0.05));
  if (model.sound) matrix.showSound(current.picture, keys);
  matrix.selectStrongest(matrix.row);
}

function outcome(answer, heading) {
  const isWhole = model.task === "translation", repeats = model.task === "classification";
  const known = new Set(plain.output.split(/\s+/));
  const words = answer.output.trim().split(/(\s+)/).map((word) => (!word.trim() || known.has(word) ? word : element("mark", {}, word)));
  return element("div", { class: "outcome" },
    element("h2", {}, heading, isWhole && element("span", {}, `log-probability ${number(Math.log(answer.choices[0][0][1]))}`)),
    !repeats && element("p", { class: "output", dir: "auto" },
      answer.output ? words : element("span", { class: "soft" }, model.task === "masked" ? "Type [MASK] to have a word filled in." : "Nothing")),
    !isWhole && answer.choices.map(bars));
}

function drawOutputs() {
  const names = { translation: "Translation", lm: "Continuation, and the next token", parsing: "Tree", masked: "Words", speech: "Transcript" };
  fill(byId("outputs"), outcome(plain, names[model.task] ?? "Label"),
    off.length > 0 && outcome(current, `With ${counted(off.length, "head")} off`));
  byId("restore").hidden = !off.length;
}

async function run() {
  const mine = ++turn, asked = input, busy = (is) => (byId("outputs").ariaBusy = byId("heads").ariaBusy = is);
  const maps = (heads) => ask("maps", { ...asked.languages, off: JSON.stringify(heads) }, asked.body);
  busy(true);
  try {
    asked.plain ??= await maps([]);
    const answer = off.length ? await maps(off) : asked.plain;
    if (mine !== turn) return;
    [plain, current] = [asked.plain, answer];
    complain(null);
    byId("workbench").hidden = false;
    drawOutputs();
    drawHeads();
    drawMap();
  } catch (error) {
    if (mine !== turn) return;
    complain(error);
    byId("workbench").hidden = true; // they would be the maps of another input
    fill(byId("outputs"));
  }
  busy(false);
}

function look(at) {
  token = at;
  drawHeads();
  drawMap();
  byId("view").focus({ preventScroll: true });
}

function upload(file) {
  if (!file) return;
  if (file.size > model.uploadBytes) return complain(new Error(`${file.name} is over ${model.uploadBytes / 2 ** 20} MB.`));
  input = { body: file };
  run();
}

function startFiles() {
  byId("file").addEventListener("change", ({ target }) => upload(target.files[0]));
  addEventListener("paste", (event) => upload(event.clipboardData.files[0]));
  addEventListener("dragover", (event) => event.preventDefault());
  addEventListener("drop", (event) => {
    event.preventDefault();
    upload(event.dataTransfer.files[0]);
  });
}

function startPictures() {
  startFiles();
  byId("view").addEventListener("click", ({ offsetX, offsetY, currentTarget: { clientWidth } }) => {
    const [row, column] = [offsetY, offsetX].map((at) => Math.min(Math.floor((side() * at) / clientWidth), side() - 1));
    look(1 + row * side() + column);
  });
  byId("view").addEventListener("keydown", (event) => {
    const count = side(), from = token ? token - 1 : Math.floor(count / 2) * (count + 1);
    const place = moved(event, Math.floor(from / count), from % count, count, count);
    if (place || event.key === "Escape") look(place ? 1 + place[0] * count + place[1] : 0);
  });
}

/** Each text is an entry in the history, so Back and Reload bring a text and its output together. */
function startTexts() {
  const form = byId("form"), typed = () => ({ body: byId("text").value, languages: Object.fromEntries(new FormData(form)) });
  const follow = () => {
    input = { ...history.state };
    byId("text").value = input.body;
    for (const [name, tag] of Object.entries(input.languages)) if (form.elements[name]) form.elements[name].value = tag;
    run();
  };
  addEventListener("popstate", follow);
  form.addEventListener("submit", (event) => {
    event.preventDefault();
    if (JSON.stringify(typed()) !== JSON.stringify(history.state)) history.pushState(typed(), "");
    follow();
  });
  form.addEventListener("change", ({ target }) => target.name && form.requestSubmit());
  byId("text").addEventListener("keydown", (event) => {
    if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
    event.preventDefault();
    form.requestSubmit();
  });
  if (!history.state) history.replaceState(typed(), "");
  follow();
}

const stacks = Object.keys(depths).map((name) => [name, STACKS[name][0]]);
fill(byId("stacks"), choices("stack", stacks, stack, (chosen) => {
  [stack, layer] = [chosen, Math.min(layer, depths[chosen] - 1)];
  drawHeads();
  drawMap();
})).hidden = stacks.length < 2;
byId("off").addEventListener("change", ({ target }) => {
  const chosen = headsOf(head).map((each) => [stack, layer, each]);
  off = off.filter((each) => !chosen.some((place) => `${place}` === `${each}`)).concat(target.checked ? chosen : []);
  run();
});
byId("restore").addEventListener("click", () => {
  off = [];
  run();
  byId("off").focus();
});
(model.pictures ? startPictures : model.sound ? startFiles : startTexts)();
