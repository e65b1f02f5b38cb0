import pytest
import torch

import cv_pipeline
from cv_pipeline.catalogue import TASKS
from tests.helpers import WITH_GRADIENTS, logged

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")

ON_GPU = ("trainer.accelerator=cuda", "trainer.max_steps=null", "trainer.max_epochs=10")
GRAPHS = "model.cuda_graphs=true"


def test_a_model_from_the_gpu_scores_the_same_on_the_cpu(quick, run, tiny, task):
    outcome, headline = quick(task, *ON_GPU), TASKS[task].scorer.headline
    on_cpu = run(
        "evaluate",
        f"data.root={tiny[task]}",
        f"weights={outcome.folder / 'model.safetensors'}",
        "trainer.accelerator=cpu",
    )
    assert on_cpu.json("metrics.json")["test"][headline] == pytest.approx(
        outcome.json("metrics.json")["test"][headline], abs=0.002
    )


def test_two_ranks_on_the_gpu_score_as_one(quick, task):
    devices = "[0,1]" if torch.cuda.device_count() > 1 else "[0,0]"
    outcome, headline = (
        quick(task, *ON_GPU, f"trainer.devices={devices}", "trainer.precision=32-true"),
        TASKS[task].scorer.headline,
    )
    best = max(float(row[f"val/{headline}"]) for row in logged(outcome.folder, "val/loss"))
    assert best == pytest.approx(outcome.json("metrics.json")["val"][headline], abs=0.005)


@pytest.mark.parametrize("optimizer", ["muon", "adamw"])
def test_float16_and_streaming_from_the_host_train_too(quick, monkeypatch, optimizer):
    monkeypatch.setattr("cv_pipeline.data.loading.datamodule._RESIDENT_SHARE", 0)
    outcome = quick("detection", *ON_GPU, "trainer.precision=16-mixed", f"optimizer={optimizer}")
    losses = [float(row["val/loss"]) for row in logged(outcome.folder, "val/loss")]
    assert losses[-1] < losses[0]


def test_running_out_of_memory_names_the_remedy(quick):
    torch.cuda.empty_cache()
    torch.cuda.set_per_process_memory_fraction(0.003)
    try:
        assert (
            "Lower data.batch_size"
            in quick("segmentation", *ON_GPU, "data.size=1024", "data.batch_size=36", status=1).err
        )
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)


@pytest.fixture
def replays(monkeypatch):
    seen, replay = [], torch.cuda.CUDAGraph.replay
    monkeypatch.setattr(torch.cuda.CUDAGraph, "replay", lambda graph: seen.append(graph) or replay(graph))
    return seen


def _losses(outcome):
    return [float(row["train/loss"]) for row in logged(outcome.folder, "train/loss")]


@pytest.mark.parametrize(
    ("task", "optimizer"),
    [*((task, "muon") for task in WITH_GRADIENTS), ("segmentation", "adamw"), ("segmentation", "sgd")],
)
def test_a_graph_learns_what_the_plain_step_does(quick, replays, task, optimizer):
    options = *ON_GPU, "trainer.precision=32-true", f"optimizer={optimizer}", "data.batch_size=12"
    plain = _losses(quick(task, *options))
    assert not replays
    assert _losses(quick(task, *options, GRAPHS)) == pytest.approx(plain, rel=0.08) and len(replays) >= 26


def test_a_step_that_waits_for_the_gpu_trains_without_a_graph(quick, replays, monkeypatch):
    def compute_loss(module, raw, targets):
        return module.loss(raw.float(), targets.labels) * (1 + 0 * raw.sum().item())

    monkeypatch.setattr("cv_pipeline.tasks.classification.ClassificationModule.compute_loss", compute_loss)
    outcome = quick("classification", *ON_GPU, GRAPHS)
    assert "without CUDA graphs" in outcome.out and "test_cuda.py" in outcome.out and not replays
    assert _losses(outcome)[-1] < _losses(outcome)[0]


def test_a_compiled_step_learns(quick, task):
    losses = [float(row["val/loss"]) for row in logged(quick(task, *ON_GPU, "model.compile=true").folder, "val/loss")]
    assert losses[-1] < losses[0]


@pytest.mark.parametrize("task", ["detection", "segmentation"])
def test_crops_are_cut_on_the_gpu_as_on_the_cpu(small, task):
    _, data = cv_pipeline.assemble(None, *small[task], "data.crop=48")
    draw = next(iter(data.sampler))
    on_cpu, on_gpu = (data.reader("train", torch.device(name))[draw] for name in ("cpu", "cuda"))
    assert torch.equal(on_cpu.images, on_gpu.images.cpu())
