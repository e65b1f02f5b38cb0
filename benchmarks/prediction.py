"""Images a second of `predict` against Ultralytics', on one folder at one input size, without start-up on either side.

python -m benchmarks.prediction MODEL.safetensors FOLDER
"""

import argparse
import sys
import tempfile

import cv_pipeline
from benchmarks.timing import timed

PEER_MODELS = {"classification": "yolo26n-cls.yaml", "detection": "yolo11n.yaml", "segmentation": "yolo26n-sem.yaml"}
TIMING = """
for _ in range(2):
    began = time.perf_counter()
    count = sum(1 for _ in predict())
print(count / (time.perf_counter() - began))
"""
OURS = """
import sys, time, cv_pipeline
model = cv_pipeline.load(sys.argv[1])
predict = lambda: model.predict(sys.argv[2])
"""
# Its weights are random, so it finds nothing and has no boxes to suppress. That favours it.
PEER = """
import os, sys, time
os.environ |= {"YOLO_OFFLINE": "true", "YOLO_AUTOINSTALL": "false", "OMP_NUM_THREADS": str(os.cpu_count())}
import torch, ultralytics
model = ultralytics.YOLO(sys.argv[1])
model.add_callback("on_predict_start", lambda _: torch.set_num_threads(os.cpu_count()))
options = {"imgsz": int(sys.argv[3]), "batch": int(sys.argv[4]), "stream": True, "verbose": False}
predict = lambda: model.predict(sys.argv[2], **options)
"""


def rate(python: str, program: str, *arguments: object) -> str:
    return f"{float(timed([python, '-c', program + TIMING, *map(str, arguments)]).output.split()[-1]):,.0f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("folder", help="with the images directly in it")
    parser.add_argument("--peer-python", default=".venv-peers/bin/python")
    asked = parser.parse_args()
    card = cv_pipeline.load(asked.model).card
    with tempfile.TemporaryDirectory() as folder:
        for model in (asked.model, cv_pipeline.export(asked.model, run_dir=folder).weights):
            print(f"{str(model).rpartition('.')[2]}: {rate(sys.executable, OURS, model, asked.folder)}")
    for batch in (1, 16):
        arguments = PEER_MODELS[card.task], asked.folder, max(card.resize.width, card.resize.height), batch
        print(f"Ultralytics, batch={batch}: {rate(asked.peer_python, PEER, *arguments)}")


if __name__ == "__main__":
    main()
