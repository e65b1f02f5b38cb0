import pytest
import torch

from cv_pipeline.tasks.optimizers import Muon
from cv_pipeline.tasks.schedule import Schedule


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
def test_muon_steps_filters_as_torchs_own_does_their_matrices(layout):
    torch.manual_seed(0)
    network = torch.nn.Sequential(torch.nn.Conv2d(8, 16, 3), torch.nn.Conv2d(16, 64, 1)).to(memory_format=layout)
    twins = [torch.nn.Parameter(layer.weight.detach().flatten(1).clone()) for layer in network]
    start, bias = [twin.detach().clone() for twin in twins], network[0].bias.detach().clone()
    groups = [{"params": [one.weight for one in network], "filters": True}, {"params": [one.bias for one in network]}]
    ours = Muon(groups, lr=0.01, weight_decay=0.1, momentum=0.9)
    theirs = torch.optim.Muon(
        twins, lr=0.01, weight_decay=0.1, momentum=0.9, ns_steps=3, adjust_lr_fn="match_rms_adamw"
    )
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
