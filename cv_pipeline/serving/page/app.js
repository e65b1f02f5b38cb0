// The page's state and its controls. Names only ever reach the document as text.

const $ = id => document.getElementById(id);
const make = (tag, properties) => Object.assign(document.createElement(tag), properties);
const percent = share => (share > 0 && share < 0.005 ? "<1%" : `${Math.round(100 * share)}%`);
const figure = value => value.toLocaleString("en", { maximumSignificantDigits: 4 });
const counted = (count, one, many = `${one}s`) => `${count.toLocaleString("en")} ${count === 1 ? one : many}`;

const LOWEST_THRESHOLD = 0.01, THUMBNAIL = 128;
const TITLES = {
  classification: "Names what an image shows",
  multilabel: "Lists what an image shows",
  regression: "Estimates numbers from an image",
  detection: "Finds objects",
  instance_segmentation: "Finds objects and their outlines",
  keypoints: "Finds objects and their keypoints",
  rotated_detection: "Finds objects and their angles",
  segmentation: "Labels each pixel",
  anomaly: "Finds what good parts never show",
};
const SCORES = {
  accuracy: "Accuracy", f1: "F1", mae: "Mean error", map: "mAP", mask_map: "Mask mAP", keypoint_map: "Keypoint mAP", miou: "Mean IoU", auroc: "AUROC",
};

const state = { model: null, items: [], current: null, threshold: null, hidden: new Set(), rows: new Map(), camera: null };

function complain(message) {
  $("problem").textContent = message ?? "";
  $("problem").hidden = !message;
}

async function ask(path, body) {
  const token = sessionStorage.getItem("token"), headers = token ? { Authorization: `Bearer ${token}` } : {};
  const response = await fetch(path, { method: body ? "POST" : "GET", body, headers }).catch(() => {
    throw new Error("The server does not answer.");
  });
  if (response.ok) return response;
  const { error = `The server answered ${response.status}.` } = await response.json().catch(() => ({}));
  throw Object.assign(new Error(error), { status: response.status });
}

// Boxes are fetched once with the faint ones, so that the slider needs no server.
async function lineOf(item) {
  const { threshold } = state, query = new URLSearchParams({ name: item.file.name });
  const asked = threshold !== null && state.model.findsObjects ? LOWEST_THRESHOLD : threshold;
  if (asked !== null) query.set("threshold", asked);
  if (item.asked !== asked) Object.assign(item, { line: await (await ask(`predict?${query}`, item.file)).json(), asked });
  const { line } = item;
  if (!line.boxes) return line;
  const verdict = line.verdict && threshold !== null ? { verdict: line.score < threshold ? "pass" : "fail" } : {};
  return { ...line, ...verdict, boxes: line.boxes.filter(one => one.score >= threshold && !state.hidden.has(one.label)) };
}

// Only with a JPEG is a browser sure to show what the model sees. It would not turn a WebP, or scale 16 bits.
async function pictureOf(item) {
  const { file } = item, preview = async () => (await ask(`preview?${new URLSearchParams({ name: file.name })}`, file)).blob();
  const isJpeg = new Uint8Array(await file.slice(0, 1).arrayBuffer())[0] === 0xff;
  return createImageBitmap(isJpeg ? file : (item.preview ??= await preview()));
}

// Draws the line. Gives its headline, and each class's text and share of a bar.
async function present(line, pen, scale) {
  const { model, hidden } = state, shares = map => new Map([...map].map(([name, share]) => [name, [percent(share), share]]));
  if (line.boxes) {
    drawObjects(pen, line.boxes, scale, model);
    const counts = model.classes.map(name => [name, [hidden.has(name) ? "" : line.boxes.filter(one => one.label === name).length, 0]]);
    return [line.boxes.length ? counted(line.boxes.length, "object") : "Nothing found", new Map(counts)];
  }
  if (line.mask_png) {
    const decoded = png => createImageBitmap(new Blob([Uint8Array.from(atob(png), letter => letter.charCodeAt(0))]));
    if (line.heat_map_png) drawHeat(pen, await decoded(line.heat_map_png));
    const covered = drawMask(pen, await decoded(line.mask_png), model, hidden);
    if (line.heat_map_png) return [line.verdict === "fail" ? "Unlike the good images" : "Like the good images", new Map()];
    return [counted([...covered].filter(([name, share]) => share && name !== model.background).length, "class", "classes") + " found", shares(covered)];
  }
  const values = Object.entries(line.values ?? {}), scores = new Map(Object.entries(line.scores ?? {}));
  const parts = line.values ? values.map(([name, value]) => [name, figure(value)]) : (line.labels ?? [line.label]).map(name => [name, percent(scores.get(name))]);
  const text = parts.filter(([name]) => !hidden.has(name)).map(part => part.join(" ")).join(", ") || "None of the classes shown";
  drawTags(pen, [{ text, x: 0, y: 0, colour: model.colours[Math.max(0, model.classes.indexOf(parts[0]?.[0]))] }]);
  return [text, line.values ? new Map(parts.map(([name, value]) => [name, [value, 0]])) : shares(scores)];
}

function showVerdict({ verdict, score }) {
  $("verdict").hidden = !verdict;
  if (!verdict) return;
  $("verdict").className = verdict;
  $("verdict").textContent = `${verdict === "pass" ? "Pass" : "Fail"}: its score is ${figure(score)}, and images fail from ${figure(state.threshold ?? state.model.fail_threshold)}`;
}

function showResults(headline, results, isRanked) {
  $("answer").textContent = headline;
  $("picture").setAttribute("aria-label", headline);
  for (const [name, row] of state.rows) {
    const [text, share] = results.get(name) ?? ["", 0];
    row.lastChild.textContent = text;
    row.style.setProperty("--share", `${100 * share}%`);
  }
  if (isRanked && !$("classes").contains(document.activeElement)) {
    $("classes").append(...[...results].sort((a, b) => b[1][1] - a[1][1]).map(([name]) => state.rows.get(name)));
  }
}

async function drawCurrent() {
  const item = state.current;
  if (!item) return;
  for (const one of state.items) one.button.setAttribute("aria-current", one === item);
  try {
    const [line, picture] = await Promise.all([lineOf(item), pictureOf(item)]);
    $("empty").hidden = true;
    $("shown").hidden = false;
    showResults(...(await present(line, ...drawPicture($("picture"), picture))), Boolean(line.scores) && !state.camera);
    showVerdict(line);
    picture.close();
    $("name").textContent = item.file.name;
    complain(null);
  } catch (error) {
    complain(error.message);
    showResults("No result", new Map());
    showVerdict({});
    $("shown").hidden = true;
  }
  $("save-picture").disabled = $("shown").hidden;
  $("save-lines").disabled = !state.items.length;
}

// One request at a time. What changes meanwhile is drawn once, afterwards.
let drawing = null, isStale = false;
function refresh() {
  isStale = true;
  return (drawing ??= (async () => {
    document.body.classList.toggle("busy", !state.camera);
    while (isStale) {
      isStale = false;
      await drawCurrent();
    }
    document.body.classList.remove("busy");
    drawing = null;
  })());
}

function select(item) {
  state.current = item;
  return refresh();
}

async function add(files) {
  if (!files.length || !state.model) return;
  stopCamera();
  const items = [...files].map(file => ({ file, button: make("button", { title: file.name, ariaLabel: file.name }) }));
  for (const item of items) item.button.addEventListener("click", () => (stopCamera(), select(item)));
  state.items.push(...items);
  $("strip").append(...items.map(item => item.button));
  await select(items[0]);
  for (const item of items) {
    const picture = await pictureOf(item).catch(() => null);
    if (!picture) {
      item.button.textContent = "?";
      continue;
    }
    const canvas = make("canvas", { width: THUMBNAIL, height: THUMBNAIL }), side = Math.min(picture.width, picture.height);
    canvas.getContext("2d").drawImage(picture, (picture.width - side) / 2, (picture.height - side) / 2, side, side, 0, 0, THUMBNAIL, THUMBNAIL);
    picture.close();
    item.button.append(canvas);
  }
}

function stopCamera() {
  state.camera?.getTracks().forEach(track => track.stop());
  state.camera = null;
  $("camera").textContent = "Use the camera";
}

async function useCamera() {
  if (state.camera) return state.current ? add([state.current.file]) : stopCamera();
  // Over plain HTTP to another machine, browsers offer only the phone's own camera app.
  if (!navigator.mediaDevices) return $("photo").click();
  const video = make("video", { muted: true, playsInline: true });
  try {
    state.camera = video.srcObject = await navigator.mediaDevices.getUserMedia({ video: { facingMode: "environment" } });
    await video.play();
  } catch (error) {
    stopCamera();
    return complain(`The camera cannot be used: ${error.message}`);
  }
  $("camera").textContent = "Keep this picture and stop";
  state.current = null;
  while (state.camera === video.srcObject && state.camera.active) {
    const frame = new OffscreenCanvas(video.videoWidth, video.videoHeight);
    frame.getContext("2d").drawImage(video, 0, 0);
    const blob = await frame.convertToBlob({ type: "image/jpeg", quality: 0.92 });
    if (state.camera) await select({ file: new File([blob], `camera ${state.items.length + 1}.jpg`) });
    await new Promise(requestAnimationFrame);
    if (!$("problem").hidden) stopCamera();
  }
}

function download(blob, name) {
  const link = make("a", { href: URL.createObjectURL(blob), download: name });
  link.click();
  setTimeout(() => URL.revokeObjectURL(link.href), 60_000);
}

async function downloadLines() {
  const lines = [], failed = [];
  for (const item of state.items) await lineOf(item).then(line => lines.push(`${JSON.stringify(line)}\n`), () => failed.push(item.file.name));
  complain(failed.length ? `The results leave out ${failed.join(", ")}, for which there is none.` : null);
  if (lines.length) download(new Blob(lines), "predictions.jsonl");
}

function setThreshold(threshold) {
  const [low, high] = state.model.thresholds;
  state.threshold = threshold;
  $("threshold").value = threshold ?? (low + high) / 2;
  $("level").value = threshold !== null ? percent(threshold) : percent(low) === percent(high) ? percent(low) : `${percent(low)} to ${percent(high)}, by class`;
  if (state.model.task === "anomaly") $("level").value = figure(threshold ?? low);
  $("own").disabled = threshold === null;
  refresh();
}

function scoreText({ score, task }) {
  if (!score) return "This model's file does not say how well it scored.";
  const text = value => (task === "regression" ? figure(value) : value.toFixed(2));
  const images = score.split === "val" ? `the ${counted(score.images, "image")} that it was tuned on` : `${counted(score.images, "image")} that it had not seen`;
  const range = score.interval ? ` The true figure is likely from ${score.interval.map(text).join(" to ")}.` : "";
  return `${SCORES[score.name] ?? score.name} ${text(score.value)} on ${images}; ${task === "regression" ? 0 : 1} would be perfect.${range}`;
}

function classRow(name, colour) {
  const row = make("label"), box = make("input", { type: "checkbox", checked: !state.hidden.has(name) }), swatch = make("i");
  swatch.style.background = css(colour);
  box.addEventListener("change", () => (state.hidden[box.checked ? "delete" : "add"](name), refresh()));
  row.append(box, swatch, make("span", { textContent: name }), make("b"));
  return row;
}

async function start() {
  try {
    state.model = await (await ask("model")).json();
  } catch (error) {
    $("locked").hidden = error.status !== 401;
    return complain(error.status !== 401 ? error.message : sessionStorage.getItem("token") && "That is not this server's token.");
  }
  const { model } = state;
  model.findsObjects = !["classification", "multilabel", "regression", "segmentation", "anomaly"].includes(model.task);
  complain(null);
  $("locked").hidden = true;
  $("work").hidden = false;
  $("title").textContent = document.title = TITLES[model.task] ?? model.task;
  $("score").textContent = scoreText(model);
  const outputs = model.task === "regression" ? counted(model.classes.length, "number") : counted(model.classes.length, "class", "classes");
  $("about").textContent = `A model for ${model.task.replace("_", " ")} with ${outputs}, built on ${model.encoder}. It looks at ${model.input.join(" × ")} pixels.`;
  $("legend").textContent = model.task === "regression" ? "Numbers to show" : "Classes to show";
  state.hidden = new Set(model.background === null ? [] : [model.background]);
  state.rows = new Map(model.classes.map((name, index) => [name, classRow(name, model.colours[index])]));
  $("classes").replaceChildren(...state.rows.values());
  if (model.task === "anomaly") $("level").previousSibling.textContent = "Fail from a score of: ";
  $("tuning").hidden = !model.thresholds;
  if (model.thresholds) setThreshold(null);
}

function useToken(token) {
  if (token) sessionStorage.setItem("token", token.trim().replace(/[^!-~]/g, "?"));
  history.replaceState(null, "", location.pathname);
  start();
}

const tokenInAddress = () => useToken(/^#token=(.+)/.exec(location.hash)?.[1]);
const on = (target, event, action) => (typeof target === "string" ? $(target) : target).addEventListener(event, action);
on("unlock", "submit", event => (event.preventDefault(), useToken($("token").value)));
on("choose", "click", () => $("files").click());
on("camera", "click", useCamera);
for (const id of ["files", "photo"]) on(id, "change", ({ target }) => (add([...target.files]), (target.value = "")));
on("threshold", "input", ({ target }) => setThreshold(target.valueAsNumber));
on("own", "click", () => (setThreshold(null), $("threshold").focus()));
on("save-picture", "click", () => $("picture").toBlob(blob => download(blob, `${state.current.file.name.replace(/\.[^.]*$/, "")} predicted.png`)));
on("save-lines", "click", downloadLines);
on(document, "paste", event => add(event.clipboardData.files));
on(document, "dragover", event => (event.preventDefault(), document.body.classList.add("dragging")));
on(document, "dragleave", () => document.body.classList.remove("dragging"));
on(document, "drop", event => (event.preventDefault(), document.body.classList.remove("dragging"), add(event.dataTransfer.files)));
on(window, "hashchange", tokenInAddress);
tokenInAddress();
