import copy

import pytest
import safetensors.torch
import torch

import cv_pipeline
from cv_pipeline.nets.cam import class_activation_maps
from cv_pipeline.nets.fuse_bn import with_fused_batchnorm
from cv_pipeline.nets.timm_encoder import TimmEncoder
from cv_pipeline.nets.timm_library import import_timm
from cv_pipeline.targets import Decoding
from tests.helpers import WITH_GRADIENTS, logged, network_for

ENCODERS = [
    "residual",
    "convnet",
    "mobilenetv3_large_100",
    "mobilenetv4_conv_small",
    "test_resnet",
    "test_efficientnet",
    "test_convnext",
    "test_vit",
    "swin_tiny_patch4_window7_224",
]


@pytest.mark.parametrize("encoder", ENCODERS)
def test_any_encoder_serves_any_task_at_any_size(task, encoder):
    network = network_for(task, encoder, 3, (50, 70)).eval()
    outputs = network.predict(torch.randint(256, (2, 50, 70, 3), dtype=torch.uint8), Decoding())
    expected = {"classification": (2, 3), "detection": (2, 300, 4), "segmentation": (2, 50, 70)}
    assert outputs[0].shape == expected[task] and all(output.isfinite().all() for output in outputs)


@pytest.mark.parametrize("name", ["mobilenetv3_large_100", "test_efficientnet", "test_resnet"])
@pytest.mark.parametrize("max_stride", [16, 32])
def test_an_encoder_is_cut_after_its_last_used_stage(name, max_stride):
    encoder = TimmEncoder(name, max_stride, (64, 64))
    maps = encoder(torch.rand(2, 3, 64, 64))
    assert [64 // one.shape[3] for one in maps] == [stride for stride in (2, 4, 8, 16, 32) if stride <= max_stride]
    maps[-1].sum().backward()
    assert all(parameter.grad is not None for parameter in encoder.parameters())


def test_missing_pretrained_weights_stop_the_run_with_both_remedies(refused, tiny):
    message = refused("train", f"data.root={tiny['classification']}")
    assert "model.pretrained=false" in message and "model.weights=" in message


def test_a_local_weights_file_is_loaded_and_a_wrong_one_refused(tmp_path, tiny, refused):
    whole, file = import_timm().create_model("mobilenetv3_large_100"), tmp_path / "encoder.safetensors"
    safetensors.torch.save_file(whole.state_dict(), file)
    module, _ = cv_pipeline.assemble(tiny["detection"], model={"weights": file})
    assert torch.equal(module.network.encoder.body.conv_stem.weight, whole.conv_stem.weight)

    safetensors.torch.save_file(import_timm().create_model("test_resnet").state_dict(), file)
    assert "does not hold" in refused("train", f"data.root={tiny['detection']}", f"model.weights={file}")


@pytest.mark.parametrize("encoder", ["residual", "convnet", "mobilenetv3_large_100", "test_resnet"])
def test_freezing_and_fusing_keep_what_they_should(encoder):
    torch.manual_seed(0)
    network = network_for("segmentation", encoder, 3, (64, 64))
    network.freeze(8)
    images, optimizer = 255 * torch.rand(4, 3, 64, 64), torch.optim.SGD(network.parameters(), 0.1)
    before = network.eval().encode(images)
    network.train()(images).square().mean().backward()
    optimizer.step()
    assert list(map(torch.equal, before, network.eval().encode(images))) == [True, True, True, False]

    quick = with_fused_batchnorm(network)
    assert not any(isinstance(layer, torch.nn.BatchNorm2d) for layer in quick.head.modules())
    assert torch.allclose(quick(images), network(images), atol=1e-4)


def test_a_batchnorm_that_does_not_follow_its_neighbour_is_not_fused():
    class NormFirst(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.layer, self.norm = torch.nn.Conv2d(3, 3, 3, padding=1), torch.nn.BatchNorm2d(3)
            self.norm.running_mean += torch.arange(3)

        def forward(self, images):
            return self.layer(self.norm(images))

    network, images = (
        network_for("segmentation", "own", 3, (32, 32), own=NormFirst).eval(),
        torch.rand(1, 3, 32, 32),
    )
    assert torch.equal(with_fused_batchnorm(network)(images), network(images))


def test_a_classifiers_evidence_lies_on_what_tells_the_class():
    torch.manual_seed(0)
    network = network_for("classification", "convnet", 2, (32, 32), depth=2)
    images, labels = 40 * torch.rand(32, 3, 32, 32), torch.arange(32) % 2
    for image, label, (y, x) in zip(images, labels, places := torch.randint(8, (32, 2)), strict=True):
        image[label, 4 * y : 4 * y + 4, 4 * x : 4 * x + 4] = 255
    optimizer = torch.optim.Adam(network.parameters(), 0.02)
    for _ in range(40):
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(network(images), labels).backward()
        optimizer.step()
    chosen, heat = class_activation_maps(network.eval(), images)
    peaks = torch.stack(torch.unravel_index(heat.flatten(1).argmax(1), (8, 8)), 1)
    assert torch.equal(chosen, labels) and (peaks - places).abs().max() <= 1


@pytest.fixture(scope="module")
def local_weights(tmp_path_factory):
    """For the default backbone. Its BatchNorm has seen some pictures, as a pretrained one's has."""
    torch.manual_seed(0)
    whole, file = import_timm().create_model("mobilenetv3_large_100"), tmp_path_factory.mktemp("timm") / "a.safetensors"
    torch.optim.swa_utils.update_bn([torch.randn(16, 3, 64, 64)], whole)
    safetensors.torch.save_file(whole.state_dict(), file)
    return file


@pytest.mark.slow
@pytest.mark.parametrize("task", WITH_GRADIENTS)
def test_each_task_trains_from_pretrained_weights_and_keeps_the_frozen_stages(run, tiny, local_weights, task):
    root = f"data.root={tiny[task]}"
    outcome = run("train", root, f"task={task}", f"model.weights={local_weights}", "trainer.max_epochs=3")
    start, weights = safetensors.torch.load_file(local_weights), outcome.folder / "model.safetensors"
    end = {name.removeprefix("encoder.body."): one for name, one in safetensors.torch.load_file(weights).items()}
    changed = {
        name.rsplit(".", 3)[0] for name in start.keys() & end.keys() if not torch.allclose(start[name], end[name])
    }
    assert "pretrained" in outcome.out and {name[:8] for name in changed} == {"blocks.3", "blocks.4"}
    losses = [float(row["train/loss"]) for row in logged(outcome.folder, "train/loss")]
    assert losses[-1] < losses[0]
    assert "The curve is that of a linear probe" in (outcome.folder / "report.html").read_text()
    assert (
        run("evaluate", root, f"weights={weights}").json("metrics.json")["test"] == outcome.json("metrics.json")["test"]
    )


@pytest.mark.parametrize(
    ("encoder", "spared"), [("test_vit", "pos_embed"), ("swin_tiny_patch4_window7_224", "bias_table")]
)
def test_what_timm_spares_gets_no_weight_decay(encoder, spared):
    network = network_for("detection", encoder, 9, (64, 64))
    name_of = {parameter: name for name, parameter in network.named_parameters()}
    filters, weights, no_decay = ([name_of[one] for one in group["params"]] for group in network.parameter_groups())
    assert any(spared in name for name in no_decay) and not any(spared in name for name in filters + weights)
    assert {"head.classes.weight", "head.sides.weight"} <= set(weights)


@pytest.mark.parametrize("in_bfloat16", [False, True])
def test_the_cpus_stand_in_trains_the_networks_own_weights_as_the_network_would(in_bfloat16):
    torch.manual_seed(0)
    plain, images = network_for("segmentation", "mobilenetv3_small_050", 3, (64, 64)), 255 * torch.rand(4, 3, 64, 64)
    plain.freeze(8)
    quick = copy.deepcopy(plain)
    quick.prepare_to_train_on_cpu(in_bfloat16=in_bfloat16)
    for network in (plain, quick):
        network(images).float().square().mean().backward()
    assert quick.state_dict().keys() == plain.state_dict().keys()
    ours, theirs = (
        torch.cat([one.grad.flatten() for one in network.encoder.parameters() if one.requires_grad])
        for network in (quick, plain)
    )
    assert torch.cosine_similarity(ours, theirs, 0) > (0.7 if in_bfloat16 else 0.999)
    for name, tensor in plain.state_dict().items():
        assert torch.allclose(quick.state_dict()[name], tensor, atol=0.05 if in_bfloat16 else 1e-4), name
