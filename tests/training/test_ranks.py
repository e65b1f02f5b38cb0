import json
import os
import signal
import socket
import sys
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pytest

from cv_pipeline import ranks
from cv_pipeline.catalogue import TASKS
from cv_pipeline.data.loading.batches import BatchSampler
from tests.helpers import logged, same_weights, started, wait_until, wandb_records

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="finds processes through /proc")

ONE_THREAD = {"OMP_NUM_THREADS": "1"}
KEEP_BEST = "schedule.keep=score"
"""So that the logs tell which epoch was kept."""


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def children(process):
    return [int(pid) for pid in Path(f"/proc/{process.pid}/task/{process.pid}/children").read_text().split()]


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] != "Z"
    except OSError:
        return False


def assert_scored_as_one_process_would(folder, task):
    """The ranks logged the validation scores together. One process then scored the kept model for metrics.json."""
    headline, final = TASKS[task].scorer.headline, json.loads((folder / "metrics.json").read_text())["val"]
    kept = max(reversed(logged(folder, "val/loss")), key=lambda row: float(row[f"val/{headline}"]))
    assert final["images"] == 18 and final[headline] > 0
    for name in (headline, "precision", "recall"):
        assert float(kept[f"val/{name}"]) == pytest.approx(final[name], abs=1e-6)
    assert len(list(folder.glob("logs/events.*"))) == 1


@pytest.mark.parametrize("count", [2, 3, 8])
def test_ranks_share_out_the_batches_of_one_process(monkeypatch, count):
    def draws():
        return [[draw.rows.tolist() for draw in BatchSampler(50, size, seed)] for size, seed in ((19, 0), (16, None))]

    alone, shares = draws(), []
    monkeypatch.setattr(ranks, "count", lambda: count)
    for rank in range(count):
        monkeypatch.setattr(ranks, "rank", lambda rank=rank: rank)
        shares.append(draws())
    training, scoring = zip(*shares, strict=True)
    assert [np.concatenate(step).tolist() for step in zip(*training, strict=True)] == alone[0]
    assert [rows for step in zip(*scoring, strict=True) for rows in step if rows] == alone[1]


@pytest.mark.parametrize(
    ("task", "options"),
    [
        # Validation batches are twice the batch size: here the second rank gets none.
        ("classification", "data.batch_size=9 model.encoder=test_vit"),
        # And here only the last two images, which lack most classes.
        pytest.param("detection", "data.batch_size=8 schedule.averaging=0.3", marks=pytest.mark.slow),
        pytest.param("segmentation", "data.batch_size=5 budget=20", marks=pytest.mark.slow),
    ],
)
def test_two_ranks_score_exactly_as_one(run, small, task, options):
    narrow = [one for one in small[task] if "width" not in one or "model.encoder" not in options]
    outcome = run("train", *narrow, "trainer=ddp_cpu", "trainer.max_epochs=8", KEEP_BEST, *options.split())
    assert_scored_as_one_process_would(outcome.folder, task)
    # A rank with no images does not halve it.
    assert float(logged(outcome.folder, "val/loss")[0]["val/loss"]) > 0.7 * float(
        logged(outcome.folder, "train/loss")[0]["train/loss"]
    )
    assert all(float(row["train/images_per_second"]) > 0 for row in logged(outcome.folder, "train/loss"))


@pytest.mark.slow
@pytest.mark.parametrize("launcher", ["torchrun", "slurm"])
def test_two_machines_make_one_run(tmp_path, small, launcher):
    port = free_port()
    with ExitStack() as stack:
        nodes = []
        for node in range(2):
            # Each has a working directory and a cache of its own, as on a cluster without a shared disk.
            (home := tmp_path / str(node)).mkdir()
            if launcher == "torchrun":
                meeting = (
                    f"--nnodes=2 --nproc-per-node=1 --node-rank={node} --master-addr=127.0.0.1 --master-port={port}"
                )
                how = {
                    "launcher": ("-m", "torch.distributed.run", *meeting.split(), "-m", "cv_pipeline"),
                    "env": os.environ | ONE_THREAD,
                }
            else:
                names = {
                    "PROCID": node,
                    "NODEID": node,
                    "LOCALID": 0,
                    "NTASKS": 2,
                    "STEP_NUM_TASKS": 2,
                    "NTASKS_PER_NODE": 1,
                    "NODELIST": "127.0.0.1",
                }
                how = {
                    "env": os.environ
                    | ONE_THREAD
                    | {f"SLURM_{name}": str(value) for name, value in names.items()}
                    | {"MASTER_PORT": str(port)}
                }
            options = (
                *small["segmentation"],
                "trainer.num_nodes=2",
                "trainer.max_epochs=2",
                "cache_dir=cache",
                KEEP_BEST,
            )
            nodes.append(stack.enter_context(started("train", *options, cwd=home, **how)))
        outputs = [node.communicate(timeout=180) for node in nodes]
        assert [node.returncode for node in nodes] == [0, 0], outputs
    [folder] = tmp_path.glob("*/runs/*")
    assert_scored_as_one_process_would(folder, "segmentation")
    assert "on 2 × cpu" in outputs[0][0] and outputs[1][0] == ""


@pytest.mark.slow
def test_a_dead_rank_ends_the_job_a_dead_parent_ends_the_ranks_and_the_run_resumes_exactly(tmp_path, small, run):
    options = (*small["detection"], "trainer=ddp_cpu", "trainer.max_epochs=6")
    checkpoint = tmp_path / "checkpoints/last.ckpt"
    with started("train", *options, f"run_dir={tmp_path}") as process:
        wait_until(checkpoint.exists, process)
        first, second = children(process)
        os.kill(second, signal.SIGKILL)
        assert process.wait(60) == 1 and "Process 1 of 2 died" in process.stderr.read() and not is_running(first)

    saved = checkpoint.stat().st_mtime_ns
    with started("train", f"resume={tmp_path}") as process:
        wait_until(lambda: checkpoint.stat().st_mtime_ns != saved, process)
        orphans = children(process)
        process.kill()
        wait_until(lambda: not any(map(is_running, orphans)))
    assert not (tmp_path / "metrics.json").exists()
    run("train", f"resume={tmp_path}")
    assert same_weights(tmp_path, run("train", *options).folder)


@pytest.mark.slow
def test_each_job_of_a_multirun_is_one_wandb_run_in_one_group_and_nothing_prompts(tmp_path, small):
    options = (*small["classification"], "trainer.max_steps=2", "logger=wandb", f"run_dir={tmp_path}")
    with started("train", "--multirun", "trainer.devices=2,0,1", *options) as process:
        assert process.wait(180) == 2
        assert process.stderr.read().splitlines()[1:] == ["These jobs did not finish: 1"]
    first, second = (
        next(record.run for record in wandb_records(tmp_path / job) if record.HasField("run")) for job in "02"
    )
    assert first.run_id != second.run_id and first.run_group == second.run_group == tmp_path.name


def test_impossible_layouts_are_refused(quick):
    assert "torchrun" in quick("classification", "trainer.num_nodes=2", status=2).err
    assert "from 4 up" in quick("classification", "trainer.devices=2", "data.batch_size=3", status=2).err
