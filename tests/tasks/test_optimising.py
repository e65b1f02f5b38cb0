import pytest
import torch
from torch.nn import functional as F

from cv_pipeline.tasks.losses import IGNORED, CrossEntropy
from cv_pipeline.tasks.optimizers import Muon, parameter_groups
from cv_pipeline.tasks.schedule import Schedule


@pytest.mark.parametrize("shape", [(16,), (2, 5, 7)])
def test_cross_entropy_equals_torchs(shape):
    torch.manual_seed(0)
    logits, labels = torch.randn(shape[0], 3, *shape[1:]), torch.randint(-1, 3, shape)
    smoothed = CrossEntropy([5, 50, 500], label_smoothing=0.1, balance=0, dice=0)
    assert torch.allclose(
        smoothed(logits, labels), F.cross_entropy(logits, labels, ignore_index=IGNORED, label_smoothing=0.1)
    )
    balanced = CrossEntropy([5, 50, 500], label_smoothing=0, balance=1, dice=0)
    assert torch.allclose(
        balanced(logits, labels), F.cross_entropy(logits, labels, torch.tensor([100.0, 10, 1]), ignore_index=IGNORED)
    )


def test_dice_is_small_when_right_large_when_wrong_and_blind_to_void():
    labels = torch.tensor([0, 1, IGNORED]).repeat(1, 200, 1)
    with_dice, without = (CrossEntropy([1, 1], 0, 0, dice) for dice in (1, 0))
    logits = 20 * F.one_hot(labels.clamp(min=0)).permute(0, 3, 1, 2).float()
    assert with_dice(logits, labels) < 0.01
    assert with_dice(-logits, labels) - without(-logits, labels) == pytest.approx(1, abs=0.01)


def test_an_all_void_batch_has_a_finite_loss_and_no_gradient():
    logits = torch.randn(2, 3, 4, 4, requires_grad=True)
    loss = CrossEntropy([1, 0, 3], 0.1, 0.5, 1)(logits, torch.full((2, 4, 4), IGNORED))
    loss.backward()
    assert loss == 0 and (logits.grad == 0).all()


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
def test_muon_steps_filters_as_torchs_own_does_their_matrices(layout):
    torch.manual_seed(0)
    network = torch.nn.Sequential(torch.nn.Conv2d(8, 16, 3), torch.nn.Conv2d(16, 64, 1)).to(memory_format=layout)
    twins = [torch.nn.Parameter(layer.weight.detach().flatten(1).clone()) for layer in network]
    start, bias = [twin.detach().clone() for twin in twins], network[0].bias.detach().clone()
    ours = Muon(parameter_groups(network), lr=0.01, weight_decay=0.1, momentum=0.9)
    theirs = torch.optim.Muon(twins, lr=0.01, weight_decay=0.1, momentum=0.9, adjust_lr_fn="match_rms_adamw")
    for _ in range(3):
        ours.zero_grad()
        network(torch.randn(4, 8, 9, 9)).sin().sum().backward()
        for layer, twin in zip(network, twins, strict=True):
            twin.grad = layer.weight.grad.flatten(1).clone()
        ours.step()
        theirs.step()
    for layer, twin, first in zip(network, twins, start, strict=True):
        # torch's own iterates in bfloat16.
        assert (layer.weight.flatten(1) - twin).norm() < 0.05 * (twin - first).norm()
    assert not torch.equal(network[0].bias, bias)


def test_the_schedule_warms_up_holds_and_decays_to_zero():
    schedule = Schedule(warmup=0.1, decay=0.5)
    assert [schedule.factor(progress) for progress in (0, 0.1, 0.5, 0.75, 1, 1.2)] == pytest.approx(
        [0.05, 1, 1, 0.5, 0, 0]
    )
