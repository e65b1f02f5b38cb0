"""What needs no hardware of the paths for GPUs, clusters, Macs and Windows."""

import os
import threading
import warnings
from functools import partial
from types import SimpleNamespace

import pytest
import torch
from lightning.pytorch import Callback
from safetensors.torch import save_file
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

import cv_pipeline
from cv_pipeline import ranks
from cv_pipeline.build import devices
from cv_pipeline.build.plan import plan_training
from cv_pipeline.config.request import Request
from cv_pipeline.launch import distributed as launching
from cv_pipeline.launch import threads
from cv_pipeline.launch.processes import run_in_processes
from cv_pipeline.nets import hardware
from cv_pipeline.nets.fuse_bn import with_fused_batchnorm
from cv_pipeline.training import distributed
from cv_pipeline.training.sync_batchnorm import SyncBatchNorm
from tests.helpers import REPOSITORY, WITH_GRADIENTS, network_for, noise, started

MOBILE = "mobilenetv3_small_050"


def test_synchronised_batchnorm_keeps_activations_frozen_statistics_and_names():
    network, images = network_for("segmentation", MOBILE, 3, (32, 32)), 255 * torch.rand(4, 3, 32, 32)
    network.freeze(8)
    before, layers = network.eval()(images), list(network.modules())
    frozen = {name: one.clone() for name, one in network.state_dict().items() if "blocks.0" in name}
    plugin = SyncBatchNorm(group := threading.Lock())
    synchronised = [one for one in plugin.apply(network).modules() if isinstance(one, torch.nn.SyncBatchNorm)]
    assert len(synchronised) > 10 and all(one.process_group is group for one in synchronised)
    assert torch.equal(network.eval()(images), before)
    # A budget times a copy, and a process group can no more be copied than a lock.
    assert torch.allclose(with_fused_batchnorm(network)(images), before, atol=1e-4)
    network.train()(images)
    trained = network.eval()(images)
    assert all(torch.equal(network.state_dict()[name], one) for name, one in frozen.items())
    assert list(plugin.revert(network).modules()) == layers
    assert torch.equal(network.eval()(images), trained) and not torch.equal(trained, before)


class DropActivations(Callback):
    def setup(self, trainer, module, stage):
        module.network.encoder = torch.nn.SyncBatchNorm.convert_sync_batchnorm(module.network.encoder)


def test_a_run_stops_if_its_file_does_not_predict_what_it_trained(run, small, monkeypatch):
    monkeypatch.syspath_prepend(REPOSITORY)
    options = *small["segmentation"], f"model.encoder={MOBILE}", "trainer.max_steps=4"
    outcome = run("train", *options, f"+trainer.callbacks=[{{_target_:{__name__}.DropActivations}}]", status=1)
    assert "does not predict what the network in training does" in outcome.err


@pytest.mark.parametrize("kept", [0, 0.5])
def test_local_weights_that_lack_the_encoders_keys_are_refused(tmp_path, refused, tiny, kept):
    import timm

    weights = list(timm.create_model(MOBILE).state_dict().items())
    renamed = {name if place < kept * 200 else f"backbone.{name}": one for place, (name, one) in enumerate(weights)}
    save_file(renamed, tmp_path / "w.safetensors")
    options = f"data.root={tiny['detection']}", f"model.encoder={MOBILE}", f"model.weights={tmp_path / 'w.safetensors'}"
    assert "% of the weights of" in refused("train", *options)


def test_a_small_factor_does_not_round_the_rate_to_nothing(small):
    config = plan_training(Request([*small["detection"], "model.lr_factor=0.01"])).config
    assert config.optimizer.lr == pytest.approx(3e-5)


def test_validation_decodes_boxes_in_float32_under_autocast(small):
    module, data = cv_pipeline.assemble(None, *small["detection"])
    batch, seen, decode = data.first_batch("val"), [], module.network.decode
    module.network.decode = lambda *given: seen.append(torch.is_autocast_enabled("cpu")) or decode(*given)
    with torch.no_grad(), torch.autocast("cpu"):
        scored, _ = module.eval().scored(batch, calibrated=False)
    boxes = torch.tensor(scored[0].outputs["boxes"])
    assert seen == [False] and not torch.equal(boxes, boxes.bfloat16().float())


@pytest.mark.parametrize(
    ("options", "count", "batch_size", "said"),
    [
        (["trainer.max_epochs=3"], 1, 8, "Using 1 of 4 GPUs: the run is too short"),
        (["budget=60"], 1, 8, "Using 1 of 4 GPUs: the run is too short"),
        (["budget=600"], 4, 8, "Using all 4 GPUs"),
        (["trainer.max_steps=50000", "data.batch_size=16"], 4, 16, "Using all 4 GPUs"),
        (["budget=600", "data.batch_size=6"], 1, 6, "too small to share"),
        (["budget=600", "trainer.devices=1"], 1, 8, ""),
    ],
)
def test_a_long_run_takes_all_gpus_and_says_so(monkeypatch, capsys, small, options, count, batch_size, said):
    monkeypatch.setattr(devices, "shutil", SimpleNamespace(which=lambda _: "nvidia-smi"))
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 4)
    plan = plan_training(
        Request([*small["detection"][:3], "recipe.batch_size=[8,16]", "task=detection", *options]), may_spread=True
    )
    output = capsys.readouterr().out
    assert (len(plan.devices), plan.config.data.batch_size) == (count, batch_size)
    assert said in output and ("GPUs" in output) == bool(said)


def test_torchs_reason_for_not_using_a_gpu_is_shown(run, small, monkeypatch):
    def is_available():
        warnings.warn_explicit("The NVIDIA driver on your system is too old", UserWarning, "x.py", 1, "torch.cuda")
        return False

    monkeypatch.setattr(torch.cuda, "is_available", is_available)
    with pytest.warns(UserWarning, match="too old"):
        run("train", *small["classification"][:3], "trainer.max_steps=1")


@pytest.mark.slow
def test_later_models_in_a_process_are_compiled_too(small):
    graphs = []
    with torch._dynamo.config.patch(recompile_limit=1):
        for depth in (1, 2):
            module, data = cv_pipeline.assemble(None, small["classification"][0], "model=mlp", f"model.depth={depth}")
            module.compile_step(backend=lambda graph, _: graphs.append(graph) or graph.forward)
            module.training_loss(data.first_batch())
    assert len(graphs) == 2


def test_prediction_is_in_float32_whatever_the_caller_has_allowed(request):
    model, seen = cv_pipeline.load(REPOSITORY / "tests/fixtures/format-1/classification/model.safetensors"), []
    expected, matmul = model.predict(noise())[0].scores, torch.backends.mkldnn.matmul
    model._predictor.backend.network.register_forward_hook(lambda *_: seen.append(matmul.fp32_precision))
    matmul.fp32_precision = "bf16"
    request.addfinalizer(partial(setattr, matmul, "fp32_precision", "none"))
    with torch.backends.flags(fp32_precision="tf32"), torch.autocast("cpu"):
        assert model.predict(noise())[0].scores == expected
        with hardware.full_float32(torch.device("cuda")):
            assert torch.backends.cudnn.conv.fp32_precision == torch.backends.cuda.matmul.fp32_precision == "ieee"
        assert seen == ["ieee"] and (matmul.fp32_precision, torch.backends.cudnn.conv.fp32_precision) == (
            "bf16",
            "tf32",
        )


@pytest.mark.parametrize(("uuids", "backend"), [("ab", "nccl"), ("aa", None)])
def test_slurm_tasks_that_each_see_one_gpu_use_nccl_unless_it_is_the_same_one(monkeypatch, uuids, backend):
    monkeypatch.setenv("SLURM_PROCID", "1")
    monkeypatch.setenv("LOCAL_RANK", "1")
    monkeypatch.setattr(ranks, "count", lambda: 2)
    monkeypatch.setattr(ranks, "gather", lambda own: [uuids[0], own])
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda number: [SimpleNamespace(uuid=uuids[1])][number])
    monkeypatch.setattr(torch.distributed, "new_group", lambda backend: backend)
    network = network_for("classification", "convnet", 2, (16, 16))
    arguments = distributed.placement(torch.device("cuda"), [0, 1], network, sync_batchnorm=True)
    assert arguments["strategy"].parallel_devices == [torch.device("cuda", 0)] * 2
    assert arguments["strategy"]._ddp_kwargs["process_group"] == arguments["plugins"][0].group == backend


def test_steps_of_one_slurm_job_get_ports_of_their_own(monkeypatch):
    ports = set()
    for job, step in ((4711, 0), (4711, 1), (4712, 0)):
        monkeypatch.setenv("SLURM_JOB_ID", str(job))
        monkeypatch.setenv("SLURM_STEP_ID", str(step))
        ports.add(launching._slurm_port())
    assert len(ports) == 3 and all(1024 < port < 32768 for port in ports)


@pytest.mark.slow
def test_ranks_meet_in_a_folder_with_a_space_and_cpus_refuse_to_share_batchnorm(tmp_path, small):
    (folder := tmp_path / "my temp%20#").mkdir()
    options = *small["classification"], "trainer=ddp_cpu", "trainer.sync_batchnorm=true", f"run_dir={tmp_path / 'run'}"
    with started("train", *options, env=os.environ | {"TMPDIR": str(folder)}) as process:
        assert process.wait(120) == 2 and "only between GPUs" in process.stderr.read()


def test_no_thread_of_a_child_waits_on_its_standard_input():
    assert run_in_processes(partial(os.read, 0, 1), [{}]) == b""


@pytest.mark.parametrize("task", WITH_GRADIENTS)
def test_a_step_needs_nothing_that_mps_lacks(small, task, monkeypatch):
    monkeypatch.setattr(hardware, "memory_format", lambda _: torch.contiguous_format)
    module, data = cv_pipeline.assemble(None, *small[task])
    module.network.to(memory_format=torch.contiguous_format)
    batch, lacking = data.reader("train")[next(iter(data.sampler))], set()

    class Watch(TorchDispatchMode):
        def __torch_dispatch__(self, operation, types, arguments=(), keywords=None):
            result, name = operation(*arguments, **(keywords or {})), operation.__name__
            if any(getattr(one, "dtype", None) == torch.float64 for one in tree_leaves(result)):
                lacking.add(f"{name} in float64")
            if name.startswith("scatter_reduce") and not result.is_floating_point():
                lacking.add(f"{name} of integers")
            if "batch_norm_backward" in name and not arguments[1].is_contiguous():
                lacking.add(f"{name} in channels-last")
            return result

    with Watch():
        batch = data.on_after_batch_transfer(batch, 0)
        module.training_loss(batch).backward()
        if task == "detection":
            batch.targets.unstack()
    assert not lacking and not any(one.dtype == torch.float64 for one in module.buffers())


def test_the_validation_loss_counts_each_image_once(small):
    metrics = cv_pipeline.assemble(None, *small["classification"])[0].val_metrics
    for loss, images in ((1.0, 9), (11.0, 1), (0.0, 0)):
        metrics.loss.update(torch.tensor(loss), images)
    assert metrics.loss.compute() == 2


@pytest.mark.parametrize(
    ("busy", "may_vary", "expected"), [(0.2, True, []), (1.1, True, [3]), (1.1, False, []), (4, True, [1])]
)
def test_a_run_with_a_budget_leaves_busy_cores_alone(monkeypatch, capsys, busy, may_vary, expected):
    chosen = []
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    monkeypatch.setattr(threads, "CORES", 4)
    monkeypatch.setattr(threads.Load, "now", lambda: threads.Load(5, 5 * busy))
    monkeypatch.setattr(torch, "get_num_threads", lambda: 4)
    monkeypatch.setattr(torch, "set_num_threads", chosen.append)
    threads.share_cores(threads.Load(0, 0), may_vary=may_vary)
    assert chosen == expected and ("Other programs" in capsys.readouterr().out) == (busy > 1)


@pytest.mark.slow
def test_the_callers_precision_neither_breaks_an_export_nor_is_pinned_by_it(tmp_path):
    script = f"""
import cv_pipeline, numpy, torch
weights = {str(REPOSITORY / "tests/fixtures/format-1/classification/model.safetensors")!r}
torch.backends.fp32_precision = "tf32"
cv_pipeline.load(weights).predict(numpy.zeros((9, 9, 3), "uint8"))
torch.backends.fp32_precision = "ieee"
with torch.autocast("cpu"):
    cv_pipeline.export(weights, run_dir={str(tmp_path / "export")!r})
assert torch.backends.mkldnn.matmul.fp32_precision == torch.backends.cudnn.conv.fp32_precision == "ieee"
"""
    with started(script, launcher=("-c",)) as process:
        assert process.wait(120) == 0, process.stderr.read()
