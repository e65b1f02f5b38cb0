"""What a CPU can show of the GPU's step."""

import pytest
import torch
from torch.overrides import TorchFunctionMode

import cv_pipeline
from tests.helpers import WITH_GRADIENTS

pytestmark = pytest.mark.parametrize(
    ("task", "options"),
    [
        *((task, []) for task in WITH_GRADIENTS),
        ("segmentation", ["data.crop=32", "data.batch_size=4"]),
    ],
)


@pytest.mark.slow
def test_the_step_compiles_into_one_graph_with_the_same_loss(small, task, options):
    module, data = cv_pipeline.assemble(None, *small[task], *options)
    batch, graphs = data.first_batch(), []
    torch.manual_seed(0)
    expected = module.training_loss(batch)
    torch.compiler.reset()
    module.compile_step(fullgraph=True, backend=lambda graph, _: graphs.append(graph) or graph.forward)
    torch.manual_seed(0)
    assert torch.allclose(module.training_loss(batch), expected) and len(graphs) == 1


def test_the_step_never_reads_a_value_back_from_the_device(small, task, options):
    """Tensors on the meta device have no values, so whatever would make the host wait for a GPU raises here."""
    module, data = cv_pipeline.assemble(None, *small[task], *options, "optimizer.fused=false")
    device = torch.device("meta")
    optimizer = module.to(device).make_optimizer(module.network.parameter_groups())
    batch = data.reader("train", device)[next(iter(data.sampler))].to(device)
    loss = module.training_loss(data.on_after_batch_transfer(batch, 0))
    loss.backward()
    optimizer.step()
    assert loss.is_meta and len(optimizer.state) == len(list(module.network.parameters()))


class _NoValuesFromTheHost(TorchFunctionMode):
    def __torch_function__(self, function, types, arguments=(), options=None):
        name = getattr(function, "__name__", "")
        index = arguments[1] if name in ("__getitem__", "__setitem__") else ()
        assert name not in ("tensor", "new_tensor", "as_tensor")
        assert not any(isinstance(one, list) for one in (index if isinstance(index, tuple) else [index]))
        return function(*arguments, **(options or {}))


def test_the_loss_sends_nothing_to_the_device(small, task, options):
    """Such a copy waits for a GPU, and cannot be part of a CUDA graph."""
    module, data = cv_pipeline.assemble(None, *small[task], *options)
    batch = data.first_batch()
    with _NoValuesFromTheHost():
        assert module.training_loss(batch).isfinite()
