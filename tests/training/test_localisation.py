"""`model.refine` and `model.bottom_up`, which place a detector's boxes more exactly."""

import cv2
import numpy as np
import pytest
import torch
import yaml

import cv_pipeline
from cv_pipeline.build.plan import plan_training
from cv_pipeline.config.request import Request
from cv_pipeline.inference.backends.onnx_backend import OnnxBackend
from cv_pipeline.inference.loading import read_card
from cv_pipeline.nets.object_crops import TallMap
from cv_pipeline.ops import torch_boxes
from cv_pipeline.ops.boxes import corners
from cv_pipeline.targets import Decoding
from tests.helpers import network_for, sparse_blocks


@pytest.mark.parametrize(
    ("task", "more", "parts"),
    [
        ("detection", [], (True, True)),
        ("instance_segmentation", [], (True, True)),
        ("rotated_detection", [], (True, False)),
        ("segmentation", [], (False, False)),
        ("detection", ["model=light"], (False, False)),
        ("detection", ["model=light", "model.refine=true"], (False, True)),
        ("detection", ["model.refine=false"], (True, False)),
        ("detection", ["data.crop=32"], (False, False)),
        ("detection", ["loss._target_=own.Loss"], (True, False)),
    ],
)
def test_the_detectors_of_model_auto_get_them_unasked(small, task, more, parts):
    model = plan_training(Request([*small[task], *more])).config.model
    assert (model.bottom_up, model.refine) == parts


@pytest.mark.parametrize("task", ["classification", "segmentation", "rotated_detection"])
def test_a_refiner_is_refused_where_there_is_none(refused, small, task):
    assert "model.refine" in refused("train", *small[task], "model.refine=true")


@pytest.mark.parametrize("encoder", ["residual", "mobilenetv3_large_100", "test_convnext", "test_vit"])
def test_they_suit_any_encoder_and_size_and_boxes_stay_in_order_and_inside(encoder):
    torch.manual_seed(0)
    network = network_for("detection", encoder, 3, (50, 70), min_stride=8, bottom_up=True, refine=True).eval()
    torch.nn.init.zeros_(network.head.classes.bias)
    torch.nn.init.normal_(network.refiner.last.weight, std=3)
    images = torch.randint(256, (3, 50, 70, 3), dtype=torch.uint8)
    boxes, scores, labels, _ = network.predict(images, Decoding(max_boxes=30))
    assert scores.diff().le(0).all() and 0 <= scores.min() < scores.max() <= 1
    assert boxes.min() >= 0 and boxes[..., 0::2].max() <= 70 and boxes[..., 1::2].max() <= 50
    assert (boxes[..., 2:] >= boxes[..., :2]).all()
    alone = network.predict(images[1:2], Decoding(max_boxes=30))
    assert torch.allclose(alone[0][0, :5], boxes[1, :5], atol=0.05) and alone[2][0, :5].equal(labels[1, :5])


def test_a_refiner_that_nothing_has_trained_only_lowers_the_faint_boxes_that_it_does_not_look_at():
    network = network_for("detection", "residual", 2, (32, 32), refine=True).eval()
    boxes, scores = torch.tensor([[[2.0, 3, 20, 30], [5, 5, 9, 9], [1, 1, 9, 9]]]), torch.tensor([[0.9, 0.02, 0.019]])
    moved, scored = network(255 * torch.rand(1, 3, 32, 32)).close_ups.refined(boxes, scores)
    assert moved.equal(boxes) and torch.allclose(scored[:, :2], scores[:, :2])
    assert scored[0, 2].item() == pytest.approx(0.019 / 4, rel=0.01)


@pytest.mark.parametrize("stride", [1, 4])
def test_a_crop_shows_its_own_image_and_place_even_past_the_edge(stride):
    maps = torch.rand(3, 2, 8, 10, generator=torch.Generator().manual_seed(0))
    frames = corners(stride * torch.tensor([[2.0, 1, 6, 5], [6, 6, 10, 10]]))
    inside, past = TallMap.of(maps, stride).crops(torch.tensor([2, 1]), frames, 4)
    assert torch.allclose(inside, maps[2, :, 1:5, 2:6], atol=1e-5)
    assert torch.allclose(past, maps[1, :, [6, 7, 7, 7], 6:], atol=1e-5)


def test_soft_nms_lowers_only_the_worse_of_two_boxes_of_a_class_that_overlap_much():
    boxes = torch.tensor([[0.0, 0, 10, 8], [0, 0, 10, 10], [0, 0, 10, 10], [0, 8, 10, 18]]).repeat(1, 3, 1)
    labels, scores = torch.tensor([[0, 0, 1, 0] * 3]), torch.tensor([[0.5, 0.9, 0.8, 0.7] + [0.0] * 8])
    assert torch_boxes.soft_nms(boxes, labels, scores, 0.5)[0, :5].tolist() == pytest.approx([0.2, 0.9, 0.8, 0.7, 0])


def test_fine_tuning_keeps_the_parts_that_the_model_has(quick, run, small):
    weights = quick("detection", "model.refine=false").folder / "model.safetensors"
    root = small["detection"][0]
    model = plan_training(Request([root, f"weights={weights}"])).config.model
    assert (model.bottom_up, model.refine) == (True, False)
    assert "keeps the network" in run("train", root, f"weights={weights}", "model.refine=true", status=2).err


@pytest.mark.slow
def test_a_refiner_learns_to_mend_boxes_and_works_in_every_export(run, tmp_path):
    root = sparse_blocks(tmp_path / "blocks", count=60, side=22, size=(96, 96), each=2)
    options = ("model.pretrained=false", "model.width=16", "data.size=96", "trainer.max_epochs=25")
    folder = run("train", f"data.root={root}", *options, "trainer.accelerator=cpu").folder
    weights = folder / "model.safetensors"
    assert yaml.safe_load((folder / "config.yaml").read_text())["model"]["refine"] is True
    assert read_card(weights).architecture.refine

    module, data = cv_pipeline.assemble(root, weights=weights)
    batch = data.first_batch("val")
    truth = batch.targets.xyxy[:, 0]
    rough = truth + 4 * torch.rand(truth.shape, generator=torch.Generator().manual_seed(0)) - 2
    with torch.no_grad():
        mended, _ = module.network.eval()(batch.images).close_ups.refined(rough[:, None], torch.ones(len(rough), 1) / 2)
    assert (mended[:, 0] - truth).abs().mean() < 0.7 * (rough - truth).abs().mean()

    path, pixels = cv_pipeline.export(weights).weights, batch.images[:1].permute(0, 2, 3, 1).byte().contiguous().numpy()
    expected, network = OnnxBackend(path)(pixels, Decoding()), cv2.dnn.readNetFromONNX(str(path))
    network.setInput(pixels)
    for (name, ours), theirs in zip(expected.items(), network.forward(list(expected)), strict=True):
        assert np.allclose(ours[:, :2], theirs.reshape(ours.shape)[:, :2], atol=1e-2), name
    for option in ("export.format=openvino", "export.int8=true"):
        run("export", f"weights={weights}", option, *[f"data.root={root}"] * ("int8" in option))
