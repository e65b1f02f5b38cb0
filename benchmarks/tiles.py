"""Small objects in large scenes with default settings: scores, errors along tile edges, and a 10,000-pixel image.

python -m benchmarks.tiles FOLDER [detection] [segmentation]
"""

import json
import sys
from pathlib import Path

import numpy as np
from hotcoco.primitives import bbox_iou

import cv_pipeline
from benchmarks.large_scenes import draw_large_scene, write_large_scenes
from benchmarks.timing import cv_pipeline_command, timed
from cv_pipeline.targets import Instances

SIDE, OBJECTS, HUGE = 2048, 60, 10_000


def errors_by_place(weights: Path) -> None:
    """On fresh, crowded scenes. An object is on an edge if the edge of some tile runs through it or touches it."""
    model, rng, rows = cv_pipeline.load(weights), np.random.default_rng(1), []
    starts = model.card.resize.tile_starts((SIDE, SIDE))[0]
    edges = np.concatenate([starts[1:], starts[:-1] + model.card.resize.width])
    for _ in range(8):
        picture, objects, _ = draw_large_scene(rng, (SIDE, SIDE), 500)
        truth = Instances.labelled((box, shape, False) for shape, box in objects)
        found = Instances.labelled((one.box, 0, False) for one in model.predict(picture)[0].boxes or [])
        overlaps = bbox_iou(truth.xywh, found.xywh, np.zeros(len(found), bool))
        on_edge = ((truth.xyxy[:, :2, None] <= edges) & (edges <= truth.xyxy[:, 2:, None])).any((1, 2))
        rows.append(np.column_stack([on_edge, overlaps.max(1) < 0.5, (overlaps > 0.05).sum(1) > 1]))
    on_edge, missed, doubled = np.concatenate(rows).T
    for name, chosen in (("on an edge", on_edge), ("elsewhere", ~on_edge)):
        print(f"  {name}: {chosen.sum()} objects, {missed[chosen].sum()} missed, {doubled[chosen].sum()} doubled")


def main(folder: Path, tasks: list[str]) -> None:
    folder.mkdir(parents=True)
    draw_large_scene(np.random.default_rng(2), (HUGE, HUGE), 1500)[0].save(folder / "huge.jpg", quality=92)
    for task in tasks:
        root, run = folder / task, folder / f"{task}-run"
        write_large_scenes(root, task, (16, 5, 10), SIDE, OBJECTS)
        took = timed(cv_pipeline_command("train", f"data.root={root}", f"run_dir={run}", f"cache_dir={folder}/cache"))
        scores = json.loads((run / "metrics.json").read_bytes())["test"]
        print(f"{task}, {took}:", {name: round(one, 3) for name, one in scores.items() if isinstance(one, int | float)})
        if task == "detection":
            errors_by_place(run / "model.safetensors")
        exported = cv_pipeline.export(run / "model.safetensors", run_dir=folder / f"{task}-export").weights
        for weights in filter(None, (run / "model.safetensors", exported)):
            options = f"weights={weights}", f"source={folder}/huge.jpg", f"run_dir={run}{weights.suffix}"
            print(f"  {HUGE:,}×{HUGE:,} with {weights.name}: {timed(cv_pipeline_command('predict', *options))}")


if __name__ == "__main__":
    main(Path(sys.argv[1]).absolute(), sys.argv[2:] or ["detection", "segmentation"])
