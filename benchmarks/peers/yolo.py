"""Ultralytics (AGPL: install it apart, never as a dependency) as a peer to race against.

It trains from random weights unless --model names a .pt file, with its image cache on and one
optimiser step a batch, which small data sets need. Boxes are scored by the COCO protocol.
The last line printed is JSON: seconds from start-up to the end of training, and the test score.

    python yolo.py detection --epochs 40 --data FOLDER
"""

import argparse
import json
import os
import tempfile
import time
import xml.etree.ElementTree as ET
from pathlib import Path

os.environ |= {"YOLO_OFFLINE": "true", "YOLO_AUTOINSTALL": "false", "NO_ALBUMENTATIONS_UPDATE": "1"}
os.environ.setdefault("OMP_NUM_THREADS", str(os.cpu_count()))

SPLITS = ("train", "val", "test")
CELLS = ["Platelets", "RBC", "WBC"]


def cell_boxes(root, stem):
    for obj in ET.parse(root / "Annotations" / f"{stem}.xml").findall("object"):
        x0, y0, x1, y1 = (float(obj.findtext(f"bndbox/{k}")) for k in ("xmin", "ymin", "xmax", "ymax"))
        if x1 > x0 and y1 > y0:
            yield CELLS.index(obj.findtext("name")), x0 - 1, y0 - 1, x1, y1


def link(source, target):
    target.parent.mkdir(parents=True, exist_ok=True)
    target.hardlink_to(source) if source.stat().st_dev == target.parent.stat().st_dev else target.symlink_to(source)


def describe(work, **keys):
    file = work / "data.yaml"
    file.write_text(json.dumps({"path": str(work), **{s: f"images/{s}" for s in SPLITS}, **keys}))
    return file


def lay_out_eurosat(data, work):
    for file in (data / "eurosat").rglob("*.jpg"):
        link(file, work / "set" / file.relative_to(data / "eurosat"))
    return work / "set"


def lay_out_bccd(data, work):
    root = data / "bccd"
    for split in SPLITS:
        (work / "labels" / split).mkdir(parents=True)
        for stem in (root / "ImageSets/Main" / f"{split}.txt").read_text().split():
            link(root / "JPEGImages" / f"{stem}.jpg", work / "images" / split / f"{stem}.jpg")
            rows = [
                f"{c} {(x0 + x1) / 1280} {(y0 + y1) / 960} {(x1 - x0) / 640} {(y1 - y0) / 480}"
                for c, x0, y0, x1, y1 in cell_boxes(root, stem)
            ]
            (work / "labels" / split / f"{stem}.txt").write_text("\n".join(rows))
    return describe(work, names=CELLS)


def lay_out_camvid(data, work):
    root = data / "camvid"
    for file in root.glob("*/*/*"):
        link(file, work / file.relative_to(root))
    names = (root / "classes.txt").read_text().split()
    return describe(work, masks_dir="masks", names=names, label_mapping={11: "ignore_label"})


def coco_map(model, data, work, size):
    import torch
    from torchmetrics.detection import MeanAveragePrecision

    metric = MeanAveragePrecision(backend="faster_coco_eval")
    for result in model.predict(work / "images/test", imgsz=size, conf=0.001, stream=True, verbose=False):
        truth = torch.tensor(list(cell_boxes(data / "bccd", Path(result.path).stem))).reshape(-1, 5)
        found = result.boxes.cpu()
        metric.update(
            [{"boxes": found.xyxy, "scores": found.conf, "labels": found.cls.long()}],
            [{"boxes": truth[:, 1:], "labels": truth[:, 0].long()}],
        )
    return metric.compute()["map"].item()


def quiet(dataset, size, work):
    return {"data": str(dataset), "imgsz": size, "plots": False, "project": work / "runs"}


def fitted(name, dataset, size, batch, epochs, seed, work):
    """The best model, and the seconds from importing to the end of training."""
    start = time.perf_counter()
    import torch
    from ultralytics import YOLO

    model = YOLO(name)
    # Ultralytics leaves one core idle by default; the race gives both sides all of them.
    model.add_callback("on_train_start", lambda _: torch.set_num_threads(os.cpu_count()))
    model.train(
        epochs=epochs, batch=batch, nbs=batch, cache="ram", seed=seed,
        pretrained=name.endswith(".pt"), amp=torch.cuda.is_available(), **quiet(dataset, size, work),
    )  # fmt: skip
    seconds = time.perf_counter() - start
    return YOLO(model.trainer.best), seconds


def parser_for(description, tasks):
    parser = argparse.ArgumentParser(description=description.splitlines()[0])
    parser.add_argument("task", choices=tasks)
    parser.add_argument("--epochs", type=int, required=True)
    parser.add_argument("--model")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--data", type=Path, required=True, help="the folder that holds the data sets")
    return parser


TASKS = {
    "classification": (lay_out_eurosat, "yolo26n-cls.yaml", 64, 64),
    "detection": (lay_out_bccd, "yolo11n.yaml", 320, 8),
    "segmentation": (lay_out_camvid, "yolo26n-sem.yaml", 256, 8),
}


def main():
    args = parser_for(__doc__, TASKS).parse_args()
    lay_out, default_model, size, batch = TASKS[args.task]
    name, data = args.model or default_model, args.data.resolve()

    with tempfile.TemporaryDirectory() as folder:
        work = Path(folder)
        dataset = lay_out(data, work)
        best, seconds = fitted(name, dataset, size, batch, args.epochs, args.seed, work)
        if args.task == "detection":
            score = coco_map(best, data, work, size)
        else:
            key = "metrics/accuracy_top1" if args.task == "classification" else "metrics/mIoU"
            score = best.val(split="test", **quiet(dataset, size, work)).results_dict[key]
    run = {"peer": name, "task": args.task, "epochs": args.epochs}
    print(json.dumps({**run, "seconds": round(seconds, 1), "score": round(float(score), 4)}))


if __name__ == "__main__":
    main()
