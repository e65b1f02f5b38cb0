import pytest
import safetensors.torch
import torch

import cv_pipeline
from cv_pipeline.nets.registry import NETWORKS
from cv_pipeline.nets.spec import Architecture
from cv_pipeline.nets.timm_encoder import TimmEncoder
from cv_pipeline.nets.timm_library import import_timm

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
    architecture = Architecture(encoder=encoder, width=16, min_stride=4, max_stride=16)
    network = NETWORKS[task](architecture, 3, (50, 70)).eval()
    outputs = network.predict(torch.randint(256, (2, 50, 70, 3), dtype=torch.uint8))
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
