"""Masks, keypoints and corners stay on their objects through both stages of augmentation, and in windows."""

import shutil

import numpy as np
import pytest
from PIL import Image, ImageDraw
from safetensors.numpy import load_file

from cv_pipeline.build.modules import assemble
from cv_pipeline.build.plan import plan_training
from cv_pipeline.config.request import Request
from cv_pipeline.targets.keypoints import VISIBLE
from tests.helpers import save, write

TRANSFORMS = {
    "batch": ("augment.flip_vertical=0.5",),
    "windows": ("data.crop=64",),
    "albumentations": (
        "augment.transforms=[{_target_:albumentations.Affine,rotate:[-90,90],p:1},{_target_:albumentations.Transpose}]",
    ),
}


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    """White planks on black, each with a red spot at its left point and a blue one at its right."""
    root, rng, images, annotations = tmp_path_factory.mktemp("planks"), np.random.default_rng(0), [], []
    for number in range(24):
        angle, centre = rng.uniform(0, 7), rng.uniform((40, 36), (56, 44))
        turn = np.array([[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]])
        corners, points = (
            centre + np.array(one) @ turn for one in ([(-22, -12), (22, -12), (22, 12), (-22, 12)], [(-12, 0), (12, 0)])
        )
        pen = ImageDraw.Draw(picture := Image.new("RGB", (384, 320)))
        pen.polygon((4 * corners).ravel().tolist(), "white")
        for point, colour in zip(points, ("#f00", "#00f"), strict=True):
            pen.circle((4 * point).tolist(), 16, colour)
        save(root / f"{('train', 'val')[number > 19]}/{number}.png", picture.reduce(4))
        images.append({"id": number, "file_name": f"{number}.png"})
        shapes = {
            "segmentation": [corners.ravel().tolist()],
            "keypoints": np.column_stack([points, [VISIBLE] * 2]).ravel().tolist(),
        }
        annotations.append({"id": number, "image_id": number, "category_id": 1, **shapes})
    write(
        root / "all.json",
        {
            "images": images,
            "annotations": annotations,
            "categories": [{"id": 1, "name": "plank", "keypoints": ["a", "b"]}],
        },
    )
    return root


def augmented(root, task, *options):
    plain = (
        "augment.brightness=0",
        "augment.contrast=0",
        "augment.saturation=0",
        "model.pretrained=false",
        "model.width=16",
    )
    plan = plan_training(
        Request([f"data.root='{root}'", f"task={task}", "data.size=96", "data.batch_size=16", *plain, *options])
    )
    batch = assemble(plan)[1].first_batch()
    pairs = zip(batch.images.permute(0, 2, 3, 1).numpy(), batch.targets.unstack(), strict=True)
    found = [(pixels, target) for pixels, target in pairs if len(target) and not target.ignored.any()]
    assert len(found) > 8
    return found


@pytest.mark.parametrize("way", TRANSFORMS)
@pytest.mark.parametrize("task", ["instance_segmentation", "rotated_detection"])
def test_shapes_cover_their_objects(root, task, way):
    for pixels, target in augmented(root, task, *TRANSFORMS[way]):
        shape, plank = Image.new("1", (4 * pixels.shape[1], 4 * len(pixels))), pixels.max(2) > 160
        for path in target.figure(0).paths:
            ImageDraw.Draw(shape).polygon((4 * path).ravel().tolist(), 1)
        drawn = np.asarray(shape)[2::4, 2::4]
        assert (drawn & plank).sum() / (drawn | plank).sum() > 0.87
        rows, columns = np.nonzero(plank)
        assert (target.xyxy[0, :2] < np.add((columns.min(), rows.min()), 1.5)).all()


def colours_at(pixels, target):
    return "".join(
        "?" if not seen else "rgb"[pixels[int(y), int(x)].argmax()] * bool(pixels[int(y), int(x), 1] < 99)
        for x, y, seen in target.fields["keypoints"].values[0]
    )


@pytest.mark.parametrize("way", TRANSFORMS)
def test_a_mirror_swaps_paired_points(root, way):
    seen = {
        colours_at(*one)
        for one in augmented(
            root, "keypoints", "data.flip_pairs={a:b}", "augment.flip_horizontal=0.5", *TRANSFORMS[way]
        )
    }
    assert {"rb", "br"} <= seen <= {"rb", "br", "r?", "?b", "b?", "?r", "??"}


@pytest.mark.parametrize("way", ["windows", "albumentations"])
def test_points_with_unknown_pairs_are_never_mirrored(root, way):
    for pixels, target in augmented(root, "keypoints", *TRANSFORMS[way]):
        assert (
            colours_at(pixels, target) in ("rb", "r?", "?b", "??")
            and target.fields["keypoints"].skeleton.mirrored is None
        )
    always = "augment.transforms=[{_target_:albumentations.InvertImg,p:1},{_target_:albumentations.HorizontalFlip,p:1}]"
    assert all((pixels > 200).mean() < 0.4 for pixels, _ in augmented(root, "keypoints", always))


def test_a_flip_that_is_asked_for_needs_the_pairs(root, refused):
    assert "data.flip_pairs" in refused(
        "train", f"data.root={root}", "task=keypoints", "model.pretrained=false", "augment.flip_horizontal=0.5"
    )


def test_points_go_by_name_in_fine_tuning_and_in_coco_results(root, run, tmp_path):
    options = "trainer.max_steps=1", "optimizer.lr=1e-9"
    first = run("train", f"data.root={root}", "task=keypoints", "model.pretrained=false", "model.width=16", *options)
    weights, other = f"weights={first.folder / 'model.safetensors'}", shutil.copytree(root, tmp_path / "set")
    write(other / "all.json", (root / "all.json").read_text().replace('["a", "b"]', '["b", "a"]'))
    second = run("train", f"data.root={other}", weights, *options)
    before, after = (load_file(one.folder / "model.safetensors")["head.heat.1.weight"] for one in (first, second))
    assert after == pytest.approx(before[::-1], abs=1e-5)
    scored = run("evaluate", f"data.root={other}", weights, "split=val", "save.coco=true")
    listed = [one["keypoints"] for one in scored.json("coco_results.json")]
    assert (
        listed
        == [one["keypoints"]["b"] + one["keypoints"]["a"] for line in scored.lines() for one in line["boxes"]]
        != []
    )
