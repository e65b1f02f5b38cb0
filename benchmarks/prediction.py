"""Images a second through each way of predicting, beside Ultralytics at the same input size. Start-up is left out.

python -m benchmarks.prediction MODEL.safetensors FOLDER [--data-root DIR]
"""

import argparse
import sys
import tempfile
from pathlib import Path

import cv_pipeline
from benchmarks.timing import timed
from cv_pipeline.console import muted, table

PEER_MODELS = {"classification": "yolo26n-cls.yaml", "detection": "yolo11n.yaml", "segmentation": "yolo26n-sem.yaml"}
TIMING = """
rates = []
for _ in range(3):
    began = time.perf_counter()
    rates.append(sum(1 for _ in predict()) / (time.perf_counter() - began))
print(max(rates))
"""
OURS = """
import sys, time, cv_pipeline, cv_pipeline.process
cv_pipeline.process.set_up_process()
model = cv_pipeline.load(sys.argv[1])
predict = lambda: model.predict(sys.argv[2])
"""
# Its weights are random, so it finds nothing and has no boxes to suppress. That favours it.
PEER = """
import os, sys, time
os.environ |= {"YOLO_OFFLINE": "true", "YOLO_AUTOINSTALL": "false", "OMP_NUM_THREADS": str(os.cpu_count())}
import torch, ultralytics
folder, name, size, batch, export = sys.argv[1:]
model, options = ultralytics.YOLO(name), {"imgsz": int(size), "batch": int(batch), "verbose": False}
if export != "none":
    os.chdir(export)
    model = ultralytics.YOLO(model.export(format="onnx", dynamic=True, simplify=False, **options), task=model.task)
model.add_callback("on_predict_start", lambda _: torch.set_num_threads(os.cpu_count()))
predict = lambda: model.predict(folder, stream=True, **options)
"""


def rate(python: str, program: str, *arguments: object) -> float:
    return float(timed([python, "-c", program + TIMING, *map(str, arguments)]).output.split()[-1])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("folder", type=Path, help="with the images directly in it")
    parser.add_argument("--data-root", help="the model's data set, for int8")
    parser.add_argument("--peer-python", default=".venv-peers/bin/python")
    asked = parser.parse_args()
    card, images = cv_pipeline.load(asked.model).card, asked.folder.absolute()
    peer = images, PEER_MODELS[card.task], max(card.resize.width, card.resize.height), 16
    with tempfile.TemporaryDirectory() as folder:
        rates = {
            "Ultralytics, batch=16": rate(asked.peer_python, PEER, *peer, "none"),
            "Its ONNX export": rate(asked.peer_python, PEER, *peer, folder),
            "model.safetensors": rate(sys.executable, OURS, asked.model, images),
        }
        for int8 in ([], ["export.int8=true", f"data.root={asked.data_root}"])[: 1 + bool(asked.data_root)]:
            for kind in ("onnx", "openvino"):
                name = kind + " in int8" * bool(int8)
                try:
                    with muted():
                        path = cv_pipeline.export(
                            asked.model, *int8, f"export.format={kind}", run_dir=Path(folder, name)
                        ).weights
                    rates[name] = rate(sys.executable, OURS, path, images)
                except cv_pipeline.RunError as error:
                    print(f"{name}: {error}")
    first = next(iter(rates.values()))
    print(
        table(
            [
                ["", "images a second", ""],
                *([name, f"{one:,.0f}", f"{one / first:.2f}×"] for name, one in rates.items()),
            ]
        )
    )


if __name__ == "__main__":
    main()
