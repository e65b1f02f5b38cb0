"use strict";
// Drawing a line of predictions.jsonl over its picture.

const LONG_SIDE = [900, 2400], LEAST_POINT_SCORE = 0.3, MOST_TAGS = 40;
const css = (colour, alpha = 1) => `rgb(${colour.join(" ")} / ${alpha})`;

// COCO's text holds each run in 5-bit groups, from the third on as the difference to the run before last.
function runsOf(text) {
  const runs = [];
  let value = 0, shift = 0;
  for (const letter of text) {
    const code = letter.charCodeAt(0) - 48;
    value += (code & 31) * 2 ** shift;
    shift += 5;
    if (code & 32) continue;
    runs.push(value - (code & 16 ? 2 ** shift : 0) + (runs.length > 2 ? runs.at(-2) : 0));
    value = shift = 0;
  }
  return runs;
}

// Runs go down each column in turn, and every second one is the object.
function maskPath({ size: [height], counts }) {
  const path = new Path2D();
  let at = 0;
  runsOf(counts).forEach((length, index) => {
    const end = at + length;
    while (index % 2 && at < end) {
      const top = at % height, rows = Math.min(end - at, height - top);
      path.rect(Math.floor(at / height), top, 1, rows);
      at += rows;
    }
    at = end;
  });
  return path;
}

function drawTags(pen, tags) {
  const { width, height } = pen.canvas, size = Math.max(width, height) / (pen.canvas.clientWidth < 500 ? 30 : 52);
  const taken = [];
  pen.font = `600 ${size}px system-ui, sans-serif`;
  pen.textBaseline = "middle";
  for (const { text, x, y, colour } of tags.slice(0, MOST_TAGS)) {
    const w = Math.min(width, pen.measureText(text).width + size / 2), h = 1.35 * size;
    const left = Math.max(0, Math.min(x, width - w)), top = Math.max(0, y - h);
    if (taken.some(([l, t, r]) => left < r && l < left + w && Math.abs(t - top) < h)) continue;
    taken.push([left, top, left + w]);
    pen.fillStyle = css(colour);
    pen.fillRect(left, top, w, h);
    pen.fillStyle = 0.3 * colour[0] + 0.59 * colour[1] + 0.11 * colour[2] > 125 ? "#000" : "#fff";
    pen.fillText(text, left + size / 4, top + h / 2, w - size / 2);
  }
}

function drawObjects(pen, objects, scale, model) {
  const line = Math.max(pen.canvas.width, pen.canvas.height) / (pen.canvas.clientWidth < 500 ? 190 : 300) / scale, tags = [];
  const isCrowded = objects.length > 6 && pen.canvas.clientWidth < 500;
  pen.save();
  pen.scale(scale, scale);
  for (const { box: [x0, y0, x1, y1], label, score, label_score: named, corners, segmentation, keypoints } of objects) {
    const colour = model.colours[model.classes.indexOf(label)];
    const outline = corners ?? [[x0, y0], [x1, y0], [x1, y1], [x0, y1]];
    Object.assign(pen, { fillStyle: css(colour, 0.45), strokeStyle: css(colour), lineWidth: segmentation ? line / 2 : line });
    if (segmentation) pen.fill(maskPath(segmentation));
    pen.stroke(new Path2D(`M${outline.join("L")}Z`));
    Object.values(keypoints ?? {}).forEach(([x, y, sure], index) => {
      if (sure < LEAST_POINT_SCORE) return;
      Object.assign(pen, { fillStyle: css(model.colours[index]), strokeStyle: "#000", lineWidth: line / 3 });
      pen.beginPath();
      pen.arc(x, y, 2 * line, 0, 2 * Math.PI);
      pen.fill();
      pen.stroke();
    });
    tags.push({ text: isCrowded ? label : `${label} ${Math.round(100 * (named ?? score))}%`, x: x0 * scale, y: y0 * scale, colour });
  }
  pen.restore();
  drawTags(pen, tags);
}

// The PNG's palette has the classes' colours. Gives each class's share of the pixels.
function drawMask(pen, mask, model, hidden) {
  const { width, height } = pen.canvas, layer = new OffscreenCanvas(width, height).getContext("2d");
  layer.imageSmoothingEnabled = false;
  layer.drawImage(mask, 0, 0, width, height);
  const image = layer.getImageData(0, 0, width, height), pixels = image.data, counts = model.classes.map(() => 0);
  const classOf = new Map(model.colours.map(([r, g, b], index) => [(r << 16) | (g << 8) | b, index]));
  const alphas = model.classes.map(name => (hidden.has(name) ? 0 : 128));
  for (let at = 0; at < pixels.length; at += 4) {
    const index = classOf.get((pixels[at] << 16) | (pixels[at + 1] << 8) | pixels[at + 2]);
    counts[index]++;
    pixels[at + 3] = alphas[index];
  }
  layer.putImageData(image, 0, 0);
  pen.drawImage(layer.canvas, 0, 0);
  return new Map(model.classes.map((name, index) => [name, counts[index] / (width * height)]));
}

function drawHeat(pen, heatMap) {
  pen.save();
  pen.globalAlpha = 0.45;
  pen.drawImage(heatMap, 0, 0, pen.canvas.width, pen.canvas.height);
  pen.restore();
}

// Gives the context, and the canvas's pixels for each of the picture's.
function drawPicture(canvas, picture) {
  const long = Math.max(picture.width, picture.height), scale = Math.min(Math.max(long, LONG_SIDE[0]), LONG_SIDE[1]) / long;
  canvas.width = Math.ceil(picture.width * scale);
  canvas.height = Math.ceil(picture.height * scale);
  const pen = canvas.getContext("2d");
  pen.drawImage(picture, 0, 0, canvas.width, canvas.height);
  return [pen, scale];
}
