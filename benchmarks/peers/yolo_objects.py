"""Ultralytics on instance masks, rotated boxes and keypoints, set up as in yolo.py.

It writes its test predictions for `cv-pipeline evaluate`, so that one protocol scores both sides.
The last line printed is JSON: seconds from start-up to the end of training.

    python yolo_objects.py keypoints --epochs 60 --data FOLDER --splits splits.csv --predictions predictions.jsonl
"""

import csv
import json
import tempfile
from collections import defaultdict
from pathlib import Path

import numpy as np
from PIL import Image
from yolo import SPLITS, describe, fitted, link, parser_for


def aerial_rows(root, task):
    """Each image's rows in pixels, and the keys of data.yaml."""
    import cv2

    rows = defaultdict(list)
    for split in SPLITS:
        coco = json.loads((root / f"annotations/instances_{split}.json").read_text())
        names = {image["id"]: f"{split}/{image['file_name']}" for image in coco["images"]}
        ids = [category["id"] for category in coco["categories"]]
        for one in coco["annotations"]:
            points = np.float32(max(one["segmentation"], key=len)).reshape(-1, 2)
            points = cv2.boxPoints(cv2.minAreaRect(points)) if task == "rotated_detection" else points
            rows[names[one["image_id"]]].append((ids.index(one["category_id"]), points))
    return rows, {"names": [category["name"] for category in coco["categories"]]}


def mouse_rows(root, task):
    with (root / "CollectedData.csv").open() as file:
        _, parts, _, *table = csv.reader(file)
    rows = {name: [(0, np.float32([cell or "nan" for cell in cells]).reshape(-1, 2))] for name, *cells in table}
    return rows, {"names": ["animal"], "kpt_shape": [len(parts) // 2, 3], "kpt_names": {0: parts[1::2]}}


def numbers(points, task):
    """`points` are in fractions of the image."""
    if task != "keypoints":
        return points.clip(0, 1).ravel()
    low, high = (np.nanmin(points, 0) - 0.03).clip(0), (np.nanmax(points, 0) + 0.03).clip(max=1)
    return [*(low + high) / 2, *(high - low), *np.c_[np.nan_to_num(points), 2 * np.isfinite(points[:, 0])].ravel()]


def records(result, task, keys):
    from faster_coco_eval.core.mask import encode

    found = result.obb if task == "rotated_detection" else result.boxes
    for i in range(len(found)):
        box = {"box": found.xyxy[i].tolist(), "label": keys["names"][int(found.cls[i])], "score": found.conf[i].item()}
        if task == "rotated_detection":
            yield box | {"corners": found.xyxyxyxy[i].tolist()}
        elif task == "keypoints":
            yield box | {"keypoints": dict(zip(keys["kpt_names"][0], result.keypoints.data[i].tolist(), strict=True))}
        else:
            code = encode(np.asfortranarray(result.masks.data[i].cpu().numpy().astype(np.uint8)))
            yield box | {"segmentation": {"size": code["size"], "counts": code["counts"].decode()}}


TASKS = {
    "instance_segmentation": ("aerial", aerial_rows, "yolo26n-seg.yaml", 512),
    "rotated_detection": ("aerial", aerial_rows, "yolo26n-obb.yaml", 512),
    "keypoints": ("mouse", mouse_rows, "yolo26n-pose.yaml", 384),
}


def main():
    parser = parser_for(__doc__, TASKS)
    parser.add_argument("--splits", type=Path, required=True, help="the splits.csv of cv-pipeline inspect")
    parser.add_argument("--predictions", type=Path, required=True)
    args = parser.parse_args()
    name, read, default_model, size = TASKS[args.task]
    rows, keys = read(root := args.data.resolve() / name, args.task)
    with args.splits.open(encoding="utf-8-sig") as file:
        splits = {row["image"]: row["split"] for row in csv.DictReader(file)}

    with tempfile.TemporaryDirectory() as folder:
        work = Path(folder)
        for image, split in splits.items():
            link(root / image, work / "images" / split / Path(image).name)
            (work / "labels" / split).mkdir(parents=True, exist_ok=True)
            extent = Image.open(root / image).size
            lines = (" ".join(map(str, [label, *numbers(one / extent, args.task)])) for label, one in rows[image])
            (work / "labels" / split / f"{Path(image).stem}.txt").write_text("\n".join(lines))
        dataset = describe(work, **keys)
        best, seconds = fitted(args.model or default_model, dataset, size, 8, args.epochs, args.seed, work)
        with args.predictions.open("w") as file:
            for image in (image for image, split in splits.items() if split == "test"):
                [result] = best.predict(root / image, imgsz=size, conf=0.001, max_det=100, retina_masks=True)
                print(json.dumps({"image": image, "boxes": list(records(result, args.task, keys))}), file=file)
    print(json.dumps({"task": args.task, "epochs": args.epochs, "seconds": round(seconds, 1)}))


if __name__ == "__main__":
    main()
