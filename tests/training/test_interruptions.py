import os
import pty
import resource
import shutil
import signal
import termios

import pytest
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import cv_pipeline
from cv_pipeline.tasks.base import TaskModule
from tests.helpers import logged, same_weights, save, started, wait_until


@pytest.fixture
def failing_at(monkeypatch):
    """Makes the training step with this number raise, once."""

    def failing_at(step, error):
        training_step, pending = TaskModule.training_step, [error]

        def failing(module, *arguments):
            if module.global_step == step and pending:
                raise pending.pop()
            return training_step(module, *arguments)

        monkeypatch.setattr(TaskModule, "training_step", failing)

    return failing_at


def losses(folder):
    events = EventAccumulator(str(folder / "logs")).Reload().Scalars("train/loss")
    return [(row["step"], row["train/loss"]) for row in logged(folder, "train/loss")], [
        (one.step, one.value) for one in events
    ]


@pytest.mark.parametrize(
    ("task", "options", "step"),
    [
        ("classification", "optimizer=sgd augment=camera", 4),
        ("classification", "trainer.check_val_every_n_epoch=1", 7),
        pytest.param("detection", "schedule.averaging=0.5", 20, marks=pytest.mark.slow),
        ("classification", "trainer.max_steps=11", 7),
        pytest.param("detection", "trainer.max_steps=30 data.size=96 augment.window=64", 20, marks=pytest.mark.slow),
        ("segmentation", "optimizer=adamw", 9),
        pytest.param("segmentation", "seed=1", 3, marks=pytest.mark.slow),
    ],
)
def test_a_resumed_run_equals_an_uninterrupted_one(run, small, failing_at, task, options, step):
    options = (*small[task], *["trainer.max_epochs=4"] * ("max_steps" not in options), *options.split())
    whole = run("train", *options)
    failing_at(step, KeyboardInterrupt())
    stopped = run("train", *options, status=130)
    assert f"cv-pipeline train resume={stopped.folder}" in stopped.out
    # The second time there is nothing left to train.
    for _ in range(2):
        run("train", f"resume={stopped.folder}")
        assert (stopped.folder / "model.safetensors").read_bytes() == (whole.folder / "model.safetensors").read_bytes()
        assert stopped.json("metrics.json") == whole.json("metrics.json")
        assert losses(stopped.folder) == losses(whole.folder)


@pytest.mark.slow
@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_a_terminal_shows_progress_and_a_signal_gives_its_status_and_the_way_on(tmp_path, small, refused, stop):
    ours, theirs = pty.openpty()
    termios.tcsetwinsize(theirs, (40, 120))
    options = (
        *small["classification"],
        "trainer.max_epochs=5000",
        "trainer.check_val_every_n_epoch=1",
        f"run_dir={tmp_path}",
    )
    with started("train", *options, stderr=theirs) as process:
        os.close(theirs)
        shown = b""
        while b"val accuracy" not in shown:
            shown += os.read(ours, 4096)
        assert "Another run is writing" in refused("train", f"resume={tmp_path}")
        process.send_signal(stop)
        assert process.wait(60) == 128 + stop
        assert process.stdout.read().endswith(f"To continue: cv-pipeline train resume={tmp_path}\n")
    assert b" left, loss " in shown and cv_pipeline.load(tmp_path / "model.safetensors").task == "classification"


@pytest.mark.slow
def test_a_run_that_is_killed_before_it_has_read_its_data_resumes(tmp_path, small, tiny, run):
    options = (*small["detection"], "trainer.max_epochs=1", "seed=3")
    with started(
        "train", *options, "data.root=detection", f"run_dir={tmp_path}", cwd=tiny["detection"].parent
    ) as process:
        wait_until(lambda: (tmp_path / ".cv-pipeline").exists() and (tmp_path / ".cv-pipeline").stat().st_size, process)
    assert not (tmp_path / "config.yaml").exists()
    run("train", f"resume={tmp_path}")
    assert same_weights(tmp_path, run("train", *options).folder)


@pytest.mark.slow
def test_a_full_disk_keeps_the_model_and_the_run_resumes(tmp_path, small, quick, run):
    whole = quick("segmentation").folder
    room = (whole / "model.safetensors").stat().st_size + 5000

    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (room, room))

    with started(
        "train", *small["segmentation"], "trainer.max_steps=2", f"run_dir={tmp_path}", preexec_fn=limit
    ) as process:
        out, err = process.communicate(timeout=120)
    assert process.returncode == 1 and err.startswith("Error: The disk is full") and "resume=" in out
    assert same_weights(tmp_path, whole) and not list(tmp_path.glob("checkpoints/*"))
    run("train", f"resume={tmp_path}")


def test_running_out_of_gpu_memory_names_the_remedy_and_keeps_the_model(quick, failing_at):
    failing_at(7, torch.OutOfMemoryError())
    outcome = quick("classification", "trainer.max_steps=20", status=1)
    assert "Lower data.batch_size" in outcome.err and cv_pipeline.load(outcome.folder / "model.safetensors")


def test_divergence_keeps_the_last_good_model_and_checkpoint(quick, monkeypatch):
    training_step = TaskModule.training_step
    monkeypatch.setattr(
        TaskModule,
        "training_step",
        lambda module, *rest: training_step(module, *rest) * (1 if module.global_step < 8 else torch.nan),
    )
    outcome = quick("classification", "trainer.max_steps=20", status=1)
    checkpoint = torch.load(outcome.folder / "checkpoints/last.ckpt", weights_only=True)
    assert "Lower optimizer.lr" in outcome.err and checkpoint["global_step"] == 6
    assert all(tensor.isfinite().all() for tensor in checkpoint["state_dict"].values())
    assert same_weights(outcome.folder, outcome.folder), "a NaN would not equal itself"


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        (lambda root: min(root.glob("images/train/*")).unlink(), "number of images"),
        (lambda root: save(min(root.glob("images/train/*")), size=(64, 64)), "The images"),
        (lambda root: shutil.copy(*sorted(root.glob("masks/val/*"))[:2]), "The labels"),
        (lambda root: (root / "classes.txt").write_text("a\nb\nc\nd\ne\nf"), "The classes"),
    ],
)
def test_resuming_on_changed_data_is_refused_but_on_moved_data_is_not(
    tmp_path, tiny, quick, run, refused, failing_at, change, reason
):
    root = shutil.copytree(tiny["segmentation"], tmp_path / "set")
    failing_at(1, KeyboardInterrupt())
    folder = quick("segmentation", f"data.root={root}", status=130).folder
    change(root)
    assert reason in refused("train", f"resume={folder}")
    run("train", f"resume={folder}", f"data.root={tiny['segmentation']}")


def test_resume_refuses_other_options_other_folders_and_a_damaged_checkpoint(tmp_path, quick, refused):
    folder = quick("classification").folder
    assert "leave out optimizer.lr" in refused("train", f"resume={folder}", "optimizer.lr=1")
    assert "is not the folder" in refused("train", f"resume={tmp_path}")
    (folder / "checkpoints/last.ckpt").write_text("nonsense")
    assert "damaged" in refused("train", f"resume={folder}")
