"""`augment.window`: a detector of whole images that trains on windows of them."""

import pickle

import numpy as np
import pytest
import torch
import yaml

import cv_pipeline
from cv_pipeline.build.choosing.costs import Means
from cv_pipeline.build.plan import plan_training
from cv_pipeline.config.request import Request
from cv_pipeline.data.dataset.sparsity import window_for
from cv_pipeline.resizing import Resize
from tests.helpers import network_for, read, sparse_blocks

OPTIONS = ("model.pretrained=false", "model.width=16", "trainer.accelerator=cpu")


@pytest.fixture(scope="module")
def sparse(tmp_path_factory):
    return sparse_blocks(tmp_path_factory.mktemp("sparse"), size=(640, 500), side=32)


@pytest.mark.parametrize(
    ("side", "each", "window"),
    [(16, 1, (160, True)), (145, 1, (192, True)), (220, 1, (256, False)), (16, 150, (160, False))],
)
def test_windows_hold_the_large_objects_and_tell_whether_those_are_sparse(tmp_path, side, each, window):
    dataset = read(sparse_blocks(tmp_path, side=side, each=each))
    assert window_for(dataset, Resize("pad", 250, 320)) == window


def test_objects_that_fill_the_input_get_no_window(tmp_path):
    assert window_for(read(sparse_blocks(tmp_path, side=240)), Resize("pad", 150, 192)) is None


@pytest.mark.parametrize(
    ("more", "window"),
    [
        (["budget=5"], 160),
        (["budget=50000"], None),
        ([], None),
        (["budget=5", "augment.window=null"], None),
        (["budget=5", "augment=strong"], None),
        (["augment.window=96"], 96),
        (["augment.window=320"], None),
    ],
)
def test_only_a_short_budget_gets_windows_unasked(sparse, more, window):
    assert plan_training(Request([f"data.root={sparse}", *OPTIONS, *more])).config.augment.window == window


@pytest.mark.parametrize(("budget", "window"), [(20, 160), (30, None)])
def test_dense_objects_get_windows_only_from_a_budget_that_is_very_short(tmp_path, monkeypatch, budget, window):
    monkeypatch.setattr(Means, "light_seconds", lambda *_: 100)
    options = (f"data.root={sparse_blocks(tmp_path, each=150)}", "data.size=320", f"budget={budget}")
    assert plan_training(Request([*options, *OPTIONS])).config.augment.window == window


@pytest.mark.parametrize(
    ("task", "more", "cause"),
    [
        ("segmentation", ["augment.window=64"], "It is for boxes"),
        ("detection", ["augment.window=80"], "a multiple of 32"),
        ("detection", ["augment.window=64", "data.crop=32"], "crops already"),
        ("detection", ["augment.window=64", "augment=strong"], "the presets strong"),
        ("detection", ["augment.window=64", "model.encoder=test_vit"], "It is for the encoders"),
    ],
)
def test_a_window_that_cannot_work_is_refused(refused, small, task, more, cause):
    assert cause in refused("train", *small[task], *more)


def test_boxes_follow_their_windows_and_half_of_those_are_on_objects(sparse):
    _, data = cv_pipeline.assemble(sparse, *OPTIONS, "augment.window=64", "data.size=320", "data.batch_size=16")
    reader, on_objects = pickle.loads(pickle.dumps(data.reader("train"))), []
    for epoch in range(8):
        data.sampler.set_epoch(epoch)
        batch = data.on_after_batch_transfer(reader[next(iter(data.sampler))], 0)
        assert batch.images.shape[2:] == (64, 64)
        for image, boxes in zip(batch.images.numpy(), batch.targets.unstack(), strict=True):
            assert np.count_nonzero(image[0] > image[2] + 30) == pytest.approx(
                boxes.xywh[:, 2:].prod(1).sum(), rel=0.1, abs=45
            )
            on_objects.append(len(boxes) > 0)
    assert 0.4 < np.mean(on_objects) < 0.7
    assert data.first_batch("val").images.shape[2:] == (250, 320)


def test_a_window_gets_the_boxes_of_the_whole_input():
    """Away from the window's edges, which padding reaches."""
    network = network_for("detection", "convnet", 1, (512, 512)).eval()
    images = 255 * torch.rand(1, 3, 512, 512, generator=torch.Generator().manual_seed(0))
    with torch.no_grad():
        whole, window = network(images), network(images[:, :, :256, :256])
    assert window.centres[0].equal(whole.centres[0]) and len(window.centres) < len(whole.centres)
    first = torch.zeros(1, 1, dtype=torch.long)
    assert torch.allclose(window.boxes_at(first), whole.boxes_at(first), atol=0.01)


@pytest.mark.slow
def test_what_is_learnt_on_windows_holds_for_whole_images(run, sparse):
    outcome = run("train", f"data.root={sparse}", *OPTIONS, "augment.window=96", "trainer.max_epochs=50")
    assert "Training on windows of 96 pixels" in outcome.out
    assert outcome.json("metrics.json")["test"]["map_50"] > 0.9
    assert yaml.safe_load((outcome.folder / "config.yaml").read_text())["augment"]["window"] == 96


@pytest.mark.slow
@pytest.mark.parametrize("task", ["instance_segmentation", "keypoints", "rotated_detection"])
def test_each_task_with_boxes_trains_on_windows(quick, task):
    scores = quick(task, "data.size=128", "augment.window=64").json("metrics.json")["test"]
    assert np.isfinite(next(iter(scores.values())))


@pytest.mark.parametrize("encoder", ["mobilenetv3_large_100", "resnetrs50"])
def test_a_backbone_from_windows_weighs_its_channels_by_what_is_near(encoder):
    def reach(network):
        """How much the left edge changes with the right half."""
        block = next(one for name, one in network.named_modules() if name.endswith(".se") and [*one.parameters()])
        maps = torch.rand(1, next(block.parameters()).shape[1], 8, 64, generator=torch.Generator().manual_seed(0))
        changed = torch.cat([maps[..., :32], 50 * maps[..., 32:]], 3)
        return (block(maps) - block(changed))[..., :8].abs().max()

    local, plain = (network_for("detection", encoder, 2, (64, 512), window=one).eval() for one in (64, None))
    local.load_state_dict(plain.state_dict())
    window = 255 * torch.rand(2, 3, 64, 64)
    assert torch.allclose(local(window).logits, plain(window).logits, atol=1e-5)
    assert reach(local) == 0 < reach(plain)


@pytest.mark.slow
def test_a_model_from_windows_remembers_them_and_is_exported(run, sparse):
    options = ("model.encoder=mobilenetv3_large_100", "data.size=300", "augment.window=96", "trainer.max_steps=40")
    weights = run("train", f"data.root={sparse}", *OPTIONS, *options).folder / "model.safetensors"
    assert cv_pipeline.load(cv_pipeline.export(weights).weights).card.architecture.window == 96
    module, _ = cv_pipeline.assemble(sparse, weights=weights)
    assert module.card.architecture.window == 96
