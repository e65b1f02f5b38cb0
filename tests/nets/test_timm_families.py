"""One small encoder of each of timm's usual families, at a size that not every stride divides."""

import pytest
import torch

from cv_pipeline.errors import InputError
from tests.helpers import network_for

FAMILIES = """
    beit_base_patch16_224 convnext_atto cspresnet50 deit_tiny_distilled_patch16_224 densenet121 dla34 edgenext_xx_small
    efficientformerv2_s0 efficientnet_lite0 efficientvit_b0 eva02_tiny_patch14_224 fastvit_t8 ghostnet_050 hgnetv2_b0
    hrnet_w18_small inception_v3 maxvit_pico_rw_256 mobilenetv4_conv_small mobilevit_xxs poolformer_s12 pvt_v2_b0
    regnety_002 repvit_m0_9 resnet10t swin_tiny_patch4_window7_224 tiny_vit_5m_224 vit_tiny_patch16_224 xception41
""".split()  # noqa: SIM905


@pytest.mark.slow
@pytest.mark.parametrize("encoder", FAMILIES)
def test_it_gives_masks_of_the_inputs_size_and_learns(encoder):
    network = network_for("segmentation", encoder, 3, (112, 112))
    logits = network.enlarge(network(255 * torch.rand(2, 3, 112, 112, generator=torch.Generator().manual_seed(0))))
    logits.square().mean().backward()
    assert logits.shape == (2, 3, 112, 112)
    assert any(one.grad is not None and one.grad.abs().sum() > 0 for one in network.encoder.parameters())


def test_a_size_that_an_encoder_cannot_take_is_refused_with_the_reason():
    with pytest.raises(InputError, match=r"inception_v3 cannot take inputs of 32×32: .*Kernel size"):
        network_for("classification", "inception_v3", 3, (16, 16))
