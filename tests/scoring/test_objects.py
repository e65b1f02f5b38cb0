"""Masks, keypoints and rotated boxes against pycocotools, shapely and torchvision."""

import contextlib
import io
import json

import numpy as np
import pytest
import shapely
import torch
from pycocotools import mask as coco_mask
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from cv_pipeline.nets.architectures.fcos_rotated import frames_round, numbers_of_mask, to_corners, to_numbers
from cv_pipeline.nets.object_crops import cell_centres
from cv_pipeline.ops import rotated_boxes, run_lengths
from cv_pipeline.ops.torch_boxes import matrix_nms, rotated_ious
from cv_pipeline.targets.keypoints import COCO_POINTS
from tests.helpers import save, write

SIZE = (96, 80)


def polygon(rng, centre, radius):
    angles = np.sort(rng.uniform(0, 2 * np.pi, 7))
    return (centre + rng.uniform(0.5, 1, (7, 1)) * radius * np.column_stack([np.cos(angles), np.sin(angles)])).round(2)


def code_of(points):
    code = coco_mask.merge(coco_mask.frPyObjects([points.ravel().tolist()], *SIZE[::-1]))
    return code | {"counts": code["counts"].decode()}


def coco_case(seed, names):
    """Labels with crowds, unlabelled points and an empty image, and noisy predictions with tied scores."""
    rng, annotations, results = np.random.default_rng(seed), [], []
    for image in range(1, 9):
        for _ in range(rng.integers(6) * (image > 1)):
            centre, radius, category = rng.uniform(20, 60, 2), rng.uniform(6, 19), int(rng.integers(1, 3))
            outline, is_crowd = polygon(rng, centre, radius), int(rng.random() < 0.1)
            points = np.column_stack(
                [centre + rng.uniform(-radius, radius, (len(names), 2)), rng.integers(3, size=len(names))]
            )
            points *= (points[:, 2:] > 0) * (rng.random() > 0.15) * (not is_crowd)
            ids, code = {"image_id": image, "category_id": category}, code_of(outline)
            if not coco_mask.area(code):
                continue
            annotations.append(
                ids
                | {"id": len(annotations) + 1, "iscrowd": is_crowd, "area": float(coco_mask.area(code))}
                | {
                    "bbox": coco_mask.toBbox(code).tolist(),
                    "segmentation": code if is_crowd else [outline.ravel().tolist()],
                }
                | {"keypoints": points.ravel().tolist(), "num_keypoints": int(np.count_nonzero(points[:, 2]))}
            )
            for _ in range(rng.integers(4)):
                noise = rng.uniform(0, 1.5)
                found = np.where(points[:, 2:] > 0, points[:, :2], centre) + rng.normal(0, noise, (len(names), 2))
                results.append(
                    ids
                    | {
                        "category_id": category if rng.random() < 0.8 else 3 - category,
                        "score": round(rng.uniform(0.1, 1), 1),
                    }
                    | {"segmentation": code_of(outline + rng.normal(0, noise, outline.shape))}
                    | {"keypoints": np.column_stack([found, np.ones(len(names))]).ravel().tolist()}
                )
    images = [{"id": i, "file_name": f"{i}.png", "width": SIZE[0], "height": SIZE[1]} for i in range(1, 9)]
    categories = [{"id": i, "name": f"c{i}", "keypoints": list(names)} for i in (1, 2)]
    return {"images": images, "annotations": annotations, "categories": categories, "info": {}}, results


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.parametrize(
    ("kind", "key", "headline"), [("segm", "segmentation", "mask_map"), ("keypoints", "keypoints", "keypoint_map")]
)
def test_map_is_that_of_pycocotools(tmp_path, run, seed, kind, key, headline):
    names = COCO_POINTS if seed % 2 else ("a", "b", "c")
    labels, results = coco_case(seed, names)
    results = [{name: one[name] for name in ("image_id", "category_id", "score", key)} for one in results]
    for image in labels["images"]:
        save(tmp_path / "set/test" / image["file_name"], size=SIZE)
    file = write(tmp_path / "set/annotations/instances_test.json", labels)
    outcome = run(
        "evaluate", f"data.root={tmp_path / 'set'}", f"predictions={write(tmp_path / 'results.json', results)}"
    )
    with contextlib.redirect_stdout(io.StringIO()):
        official = COCOeval(truth := COCO(file), truth.loadRes(json.loads(json.dumps(results))), kind)
        official.params.kpt_oks_sigmas = (
            official.params.kpt_oks_sigmas if seed % 2 and kind != "segm" else np.full(3, 0.05)
        )
        official.evaluate()
        official.accumulate()
        official.summarize()
    ours = outcome.json("metrics.json")["test"]
    assert 0.02 < official.stats[0] < 0.95
    assert [ours[headline], ours[f"{headline}_50"]] == pytest.approx(official.stats[:2], abs=1e-6)


@pytest.mark.parametrize("seed", range(20))
def test_run_lengths_agree_with_pycocotools(seed):
    rng = np.random.default_rng(seed)
    whole = np.zeros((rng.integers(1, 300), rng.integers(1, 60)), bool)
    patch = rng.random((rng.integers(1, 300), rng.integers(1, 40))) < rng.choice([0, 0.02, 0.5, 1])
    left, top = rng.integers(whole.shape[1]) * (seed % 2), rng.integers(len(whole)) * (seed % 2)
    window = whole[top : top + len(patch), left : left + patch.shape[1]]
    window[:] = patch[: len(window), : window.shape[1]]
    assert (coco_mask.decode(run_lengths.encode(patch, left, top, whole.shape[::-1])) == whole).all()
    found, left, top = run_lengths.decode(run_lengths.compressed(coco_mask.encode(np.asfortranarray(whole, np.uint8))))
    assert found.sum() == whole.sum() and (whole[top : top + len(found), left : left + found.shape[1]] == found).all()


def rectangles(rng, count, *, on_grid=False):
    """On a grid, many edges and corners coincide."""
    centres, sides, angles = (
        rng.uniform(0, 30, (count, 1, 2)),
        rng.uniform(2, 25, (count, 1, 2)),
        rng.uniform(-7, 7, count),
    )
    if on_grid:
        centres, sides, angles = 10 * (centres // 10), 10 * (1 + sides // 15), np.pi / 4 * rng.integers(8, size=count)
    turns = np.array([[np.cos(angles), np.sin(angles)], [-np.sin(angles), np.cos(angles)]]).transpose(2, 0, 1)
    return centres + (sides / 2 * [(-1, -1), (1, -1), (1, 1), (-1, 1)]) @ turns


def shapely_iou(first, second):
    first, second = shapely.polygons(first), shapely.polygons(second)
    # Without the buffer, GEOS itself goes wrong where edges nearly coincide.
    shared = shapely.area(shapely.intersection(first, shapely.buffer(second, 1e-8, join_style="mitre")))
    return shared / (shapely.area(first) + shapely.area(second) - shared)


@pytest.mark.parametrize("on_grid", [False, True])
def test_rotated_iou_is_that_of_shapely_in_numpy_and_torch(on_grid):
    boxes = rectangles(np.random.default_rng(0), 40, on_grid=on_grid)
    first, second = boxes[:, None], boxes[None, :, ::-1].copy()
    expected = shapely_iou(first, second)
    assert rotated_boxes.iou(first, second) == pytest.approx(expected, abs=1e-5)
    ours = torch.tensor(first, dtype=torch.float32, requires_grad=True)
    ious = rotated_boxes.iou(ours, torch.tensor(second).float())
    assert ious.detach().numpy() == pytest.approx(expected, abs=1e-4)
    assert torch.autograd.grad(ious.sum(), ours)[0].isfinite().all()


@pytest.mark.parametrize("seed", range(5))
def test_rotated_nms_is_greedy_nms_on_shapelys_overlaps(seed):
    rng = np.random.default_rng(seed)
    boxes, labels, expected = rectangles(rng, 80), rng.integers(2, size=80), []
    overlaps = shapely_iou(boxes[:, None], boxes[None]) * (labels[:, None] == labels)
    for box in range(80):
        expected += [box] * bool((overlaps[box, expected] <= 0.3).all())
    ious = rotated_ious(torch.tensor(boxes)[None], torch.tensor(labels)[None], torch.ones(1, 80, dtype=torch.bool))
    assert matrix_nms(ious, 0.3)[0].nonzero()[:, 0].tolist() == expected and 5 < len(expected) < 70


@pytest.mark.parametrize("sides", [(30, 6), (10, 10), (10, 10.01)])
def test_a_rotated_boxs_numbers_never_jump_and_give_it_back(sides):
    angles = np.linspace(0, 2 * np.pi, 721)
    turns = np.array([[np.cos(angles), np.sin(angles)], [-np.sin(angles), np.cos(angles)]]).transpose(2, 0, 1)
    boxes = torch.tensor(50 + (np.multiply(sides, [(-1, -1), (1, -1), (1, 1), (-1, 1)]) / 2) @ turns)
    numbers = to_numbers(boxes)
    assert numbers.diff(dim=0).abs().max() < 0.04
    assert all(torch.allclose(to_numbers(other), numbers) for other in (boxes.roll(1, 1), boxes.flip(1)))
    assert shapely_iou(to_corners(numbers).numpy(), boxes.numpy()).min() > 0.999


def test_an_outline_gets_its_least_box_unless_it_is_round():
    rng, angles = np.random.default_rng(0), np.linspace(0, 2 * np.pi, 13)[:-1] + 0.2
    for box in rectangles(rng, 20):
        assert shapely_iou(rotated_boxes.enclosing(box), box) > 0.999
    disc = rotated_boxes.enclosing(np.column_stack([np.cos(angles), np.sin(angles)]))
    assert len(set(disc[:, 0])) == len(set(disc[:, 1])) == 2


def test_a_painted_rectangles_moments_give_it_back():
    boxes = torch.tensor(rectangles(np.random.default_rng(0), 40, on_grid=True)).float()
    rough = to_numbers(boxes) + 0.1 * torch.randn(40, 7, generator=torch.Generator().manual_seed(0)) * torch.tensor(
        [5, 5, 0.5, 1, 1, 1, 1]
    )
    frames = frames_round(to_corners(rough))
    x, y = rotated_boxes.within(cell_centres(frames, 32), boxes[:, None])
    logits = 60 * (0.5 - torch.maximum((x - 0.5).abs(), (y - 0.5).abs()))
    assert rotated_boxes.iou(to_corners(numbers_of_mask(logits, frames)), boxes).min() > 0.95
