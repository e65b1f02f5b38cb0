import os
import subprocess
import sys

import pytest
import yaml

from cv_pipeline.commands import VERBS
from tests.helpers import REPOSITORY, save, write

COMMAND = [sys.executable, "-m", "cv_pipeline"]
WITHOUT_NETWORK = """
import sys
def forbid(event, arguments):
    if event in ("socket.connect", "socket.getaddrinfo"):
        print("reached for the network:", arguments, file=sys.stderr)
sys.addaudithook(forbid)
from cv_pipeline.cli import main
sys.exit(main())
"""


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("data.root=/no/such/folder", "does not exist"),
        ("task=detection", "does not suit the labels"),
        ("task=painting", "Choose one of: anomaly, classification, detection"),
        ("data.sise=3", "Did you mean data.size?"),
        ("+data.sise=3", "Did you mean data.size?"),
        ("trainer.max_epoch=3", "Did you mean trainer.max_epochs?"),
        ("augment.flipp=1", "no option augment.flipp"),
        ("optimiser=sgd", "Did you mean optimizer?"),
        ("optimizer=lion", "adamw"),
        ("data.size=big", "data.size=big is not valid"),
        ("data.batch_size=0", "data.batch_size"),
        ("data.format=csv", "table"),
        ("budget=-5", "budget"),
        ("threshold=7", "threshold"),
        ("seed=1,2", "--multirun"),
        ("seed=(", "quotes"),
        ("seed=${nothing}", "nothing"),
        ("photos", "KEY=VALUE"),
        ("loss=boxes", "does not suit classification"),
        ("loss.label_smoothing=lots", "loss.label_smoothing"),
        ("+optimizer.speed=2", "speed"),
        ("optimizer.weight_decay=-1", "weight_decay"),
        ("model.encoder=resnet81", "resnet18"),
        ("model.pretrained=maybe", "true or false"),
        ("trainer.accelerator=tpu", "trainer.accelerator"),
        ("trainer.precision=7", "trainer."),
        ("trainer.max_epochs=0", "trainer.max_epochs"),
        ("+trainer.speed=2", "speed"),
        ("hydra.run.dir=x", "run_dir"),
        ("--nonsense", "--help"),
    ],
)
def test_bad_input_gets_status_2_and_one_line_and_leaves_nothing(run, small, options, message):
    outcome = run("train", *small["classification"][:2], "trainer.max_steps=2", *options.split(), status=2)
    assert message in outcome.err and len(outcome.err.splitlines()) == 1
    assert not outcome.folder.exists()


def test_folders_without_images_or_labels_are_refused(tmp_path, refused):
    assert "No images found" in refused("train", f"data.root={tmp_path}")
    save(tmp_path / "a.jpg")
    assert "No labels found" in refused("train", f"data.root={tmp_path}")


def test_a_run_folder_is_never_overwritten(tmp_path, quick):
    quick("classification", f"run_dir={tmp_path}")
    before = (tmp_path / "model.safetensors").read_bytes()
    assert "not an empty folder" in quick("classification", f"run_dir={tmp_path}", "seed=1", status=2).err
    assert (tmp_path / "model.safetensors").read_bytes() == before


def test_cfg_shows_the_config_for_the_task_found_and_users_own_experiments(tmp_path, tiny, run):
    write(
        tmp_path / "experiment/mine.yaml",
        "# @package _global_\ndefaults:\n  - override /augment: none\nloss: {dice: 3}",
    )
    options = f"data.root={tiny['segmentation']}", "--config-dir", tmp_path, "experiment=mine"
    config = yaml.safe_load(run("train", "--cfg", "job", *options).out)
    assert (config["task"], config["loss"]["dice"], config["augment"]["zoom"]) == ("segmentation", 3, [1, 1])


@pytest.mark.parametrize(
    ("arguments", "status"), [(["--help"], 0), (["train", "--help"], 0), *(([verb, "sed=1"], 2) for verb in VERBS)]
)
def test_help_and_mistyped_keys_do_not_import_torch(arguments, status):
    result = subprocess.run(
        [sys.executable, "-X", "importtime", *COMMAND[1:], *arguments], capture_output=True, text=True
    )
    imported = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert result.returncode == status and "hydra" in imported and "torch" not in imported


def test_a_run_is_quiet_and_stays_off_the_network(tiny):
    options = [
        f"data.root={tiny['detection']}",
        "model.pretrained=false",
        "model.encoder=test_resnet",
        "trainer.max_epochs=1",
        "augment=camera",
    ]
    result = subprocess.run([sys.executable, "-c", WITHOUT_NETWORK, "train", *options], capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (0, "")
    assert result.stdout.startswith("Data: detection") and len(result.stdout.splitlines()) < 25
    assert "model.safetensors" in result.stdout and "metrics.json" in result.stdout


def test_make_lists_every_verb_and_passes_options_on_untouched():
    def make(*arguments):
        return subprocess.run(
            ["make", "-s", "-o", ".venv/.installed", "-C", REPOSITORY, *arguments], capture_output=True, text=True
        ).stdout

    assert {*VERBS, "test", "lint", "dashboard"} <= {line.split()[0] for line in make("help").splitlines()}
    assert "cv-pipeline train 'seed=${data.size}'" in make("-n", "train", "ARGS='seed=${data.size}'")


def test_a_mistake_that_the_reading_process_meets_is_one_line_too(tmp_path):
    result = subprocess.run([*COMMAND, "train", f"data.root={tmp_path}"], capture_output=True, text=True)
    assert (result.returncode, len(result.stderr.splitlines())) == (2, 1) and "No images found" in result.stderr


NOISY_LOSS = """
import logging, warnings
from torch import nn

class Loss(nn.CrossEntropyLoss):
    def __init__(self):
        super().__init__()
        warnings.warn("a warning of mine")
        logging.getLogger("mine").error("an error of mine")
"""


@pytest.mark.slow
def test_the_users_own_warnings_show_and_a_missing_compiler_is_an_error(tmp_path, small):
    write(tmp_path / "noisy.py", NOISY_LOSS)
    write(tmp_path / "my_conf/loss/noisy.yaml", "_target_: noisy.Loss")
    options = *small["classification"], "--config-dir", "my_conf", "loss=noisy", "model=linear", "model.compile=true"
    without_compiler = os.environ | {"CXX": "/no/compiler", "TORCHINDUCTOR_CACHE_DIR": str(tmp_path)}
    result = subprocess.run(
        [*COMMAND, "train", *options], cwd=tmp_path, env=without_compiler, capture_output=True, text=True
    )
    assert "a warning of mine" in result.stderr and "an error of mine" in result.stderr
    assert result.returncode == 1 and "model.compile=false" in result.stderr.splitlines()[-1]
