"""A pretrained vision transformer as the encoder, and `model=auto`. Its weights are random, in a hub cache."""

import json
import re

import numpy as np
import pytest
import torch
import yaml
from safetensors.torch import load_file, save_file

from cv_pipeline.build.choosing import costs, pace, spatial, whole_image
from cv_pipeline.build.choosing.whole_image import WholeImageChooser
from cv_pipeline.build.modules import assemble
from cv_pipeline.build.plan import plan_training
from cv_pipeline.config.request import Request
from cv_pipeline.nets.network import Network
from tests.helpers import logged, same_weights, sparse_blocks, started

VIT, STEM = "vit_tiny_patch16_224.augreg_in21k", "mobilenetv3_small_050.lamb_in1k"
AUTO = (f"recipe.transformer={VIT}", f"recipe.encoder={STEM}", "trainer.accelerator=cpu")


@pytest.fixture(scope="module")
def hub(tmp_path_factory):
    import timm

    folder = tmp_path_factory.mktemp("hub")
    for name in (VIT, STEM):
        repository = folder / f"models--timm--{name}"
        (repository / "snapshots/0").mkdir(parents=True)
        (repository / "refs").mkdir()
        (repository / "refs/main").write_text("0")
        with torch.random.fork_rng():
            torch.manual_seed(0)
            save_file(timm.create_model(name).state_dict(), repository / "snapshots/0/model.safetensors")
    return folder


@pytest.fixture(autouse=True)
def cached_weights(hub, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(hub))
    monkeypatch.setenv("HF_HUB_CACHE", str(hub))


@pytest.fixture
def options(tiny):
    return lambda task, *more: [
        f"task={task}",
        f"data.root={tiny[task]}",
        *AUTO,
        *["model.width=16"] * (task in ("detection", "segmentation") and "data.crops=true" not in more),
        *more,
    ]


@pytest.fixture
def probes(monkeypatch):
    """Sets what the probes find: for the light network, for each grid of tokens, and for the larger light one."""

    def probes(light, by_grid, larger=None):
        def found(_, rows, name, size, stride, max_stride=16):
            return by_grid[size // stride] if stride else light if max_stride == 16 else larger

        monkeypatch.setattr(WholeImageChooser, "_probe", found)
        monkeypatch.setattr(pace, "_seconds_for_an_image", lambda _: 0)

    return probes


def planned(overrides):
    return plan_training(Request(overrides)).config


@pytest.mark.parametrize(
    ("light", "by_grid", "encoder", "grid"),
    [
        (0.3, {8: 0.6, 12: 0.7, 16: 0.8}, VIT, 16),
        (0.3, {8: 0.6, 12: 0.7, 16: 0.705}, VIT, 12),
        (0.3, {8: 0.6, 12: 0.5}, VIT, 8),
        (0.6, {8: 0.61, 12: 0.6}, STEM, None),
        (0.99, {}, STEM, None),
        (-0.1, {8: -0.01, 12: -0.02}, STEM, None),
    ],
)
def test_the_probes_decide_on_the_encoder_and_its_size(options, probes, capsys, light, by_grid, encoder, grid):
    probes(light, by_grid)
    config = planned(options("classification"))
    assert config.model.encoder == encoder
    assert (config.model.token_stride and config.data.size // config.model.token_stride) == grid
    assert "a linear probe's R² is" in capsys.readouterr().out


@pytest.fixture
def photos(options, monkeypatch):
    """As if the images had 200 pixels, on a machine on which the light network takes a second for a million."""
    monkeypatch.setattr(whole_image, "native_size", lambda _: 200)
    monkeypatch.setattr(costs.Means, "light_seconds", lambda _, pixels: pixels / 1e6)
    return lambda *more: planned(options("classification", *more))


@pytest.mark.parametrize(
    ("more", "larger", "size"),
    [
        (["budget=10.5"], 0.6, 64),
        (["budget=12.5"], 0.6, 128),
        (["budget=60"], 0.6, 192),
        (["budget=60"], 0.35, 64),
        (["budget=60", "data.size=48"], 0.6, 48),
    ],
)
def test_a_short_budget_gets_a_larger_light_network_where_that_probes_better(
    photos, probes, monkeypatch, more, larger, size
):
    probes(0.3, {}, larger)
    monkeypatch.setattr(costs.Means, "speed", 1e6)
    config = photos(*more)
    assert (config.model.encoder, config.data.size) == (STEM, size)
    wanted = (32, 16, 0.001) if size > 64 else (16, 8, 0.004)
    assert (config.model.max_stride, config.model.frozen, config.optimizer.lr) == wanted


@pytest.mark.parametrize(("size", "rate"), [(64, 0.004), (128, 0.001)])
def test_the_last_stage_alone_gets_a_gentler_rate_only_at_a_large_input(photos, size, rate):
    assert photos("model.frozen=16", "model.max_stride=32", f"data.size={size}").optimizer.lr == rate


@pytest.mark.parametrize(("larger", "encoder"), [(0.5, VIT), (0.7, STEM)])
def test_a_frozen_transformer_must_beat_the_larger_light_network(photos, probes, larger, encoder):
    probes(0.3, dict.fromkeys((8, 12, 16), 0.7), larger)
    config = photos("budget=600", "model.trained_blocks=0")
    assert (config.model.encoder, config.model.max_stride) == (encoder, 32 if encoder == STEM else 16)


def test_a_budget_for_the_head_alone_buys_the_grids_between_the_usual_ones(photos, probes, monkeypatch):
    probes(0.1, {8: 0.5, 10: 0.55, 12: 0.6, 14: 0.65, 16: 0.69}, 0.1)
    monkeypatch.setattr(whole_image, "_TRAININGS", ())
    monkeypatch.setattr(costs.Means, "speed", 1e10)
    chosen = [photos(f"budget={10 + 1.3**step:.1f}") for step in range(5, 14)]
    grids = [one.data.size // one.model.token_stride for one in chosen if one.model.encoder == VIT]
    assert grids == sorted(grids) and set(grids) == {8, 10, 12, 14, 16}


@pytest.fixture
def slowed(monkeypatch):
    """Makes this one core with AVX2, on which the transformer takes so many times as long as usual."""
    monkeypatch.setattr("cv_pipeline.nets.hardware.cpu_instructions", lambda: "AVX2")
    monkeypatch.setattr(costs, "CORES", 1)
    return lambda times: monkeypatch.setattr(
        pace, "_seconds_for_an_image", lambda one: times * one.blocks * one.block_work(65) / 35e9
    )


@pytest.mark.parametrize(("budget", "is_cheaper"), [("budget=40", True), ("budget=null", False)])
def test_a_budget_is_planned_at_the_machines_pace(photos, probes, slowed, capsys, budget, is_cheaper):
    probes(0.1, {8: 0.5, 10: 0.55, 12: 0.6, 14: 0.65, 16: 0.69}, 0.1)
    sizes = []
    for times in (1, 1.05, 3.5):
        slowed(times)
        sizes.append(photos(budget).data.size)
    assert sizes[0] == sizes[1] and (sizes[2] < sizes[0]) == is_cheaper
    assert capsys.readouterr().out.count("takes 3.5 times as long as usual") == is_cheaper


@pytest.mark.parametrize("task", ["detection", "segmentation"])
@pytest.mark.parametrize(("times", "group", "encoder"), [(1, None, VIT), (50, None, STEM), (50, "sweep", VIT)])
def test_a_slow_machine_leaves_boxes_and_masks_to_the_light_network(options, slowed, task, times, group, encoder):
    slowed(times)
    assert plan_training(Request(options(task, "budget=300"), group=group)).config.model.encoder == encoder


@pytest.mark.parametrize(("usual_speed", "is_slower"), [(1e3, False), (1e18, True)])
def test_the_pace_is_that_of_the_real_transformer(monkeypatch, usual_speed, is_slower):
    monkeypatch.setattr(costs.Means, "speed", usual_speed)
    monkeypatch.setattr(pace, "_IMAGES", 1)
    means = costs.Means(Request(["budget=60", "trainer.accelerator=cpu"]).config, may_be_timed=True)
    assert bool(pace.slower_means(means, costs.plain_transformer(VIT))) == is_slower


@pytest.mark.parametrize(("instructions", "seconds"), [("bfloat16", 7), ("AVX2", 4)])
def test_scoring_is_dearer_than_the_rest_only_where_that_has_half_precision(monkeypatch, instructions, seconds):
    monkeypatch.setattr("cv_pipeline.nets.hardware.cpu_instructions", lambda: instructions)
    monkeypatch.setattr(costs.Means, "speed", 1e9)
    assert costs.Means(Request(["trainer.accelerator=cpu"]).config).duration(1e9, 3e9) == seconds


def test_more_time_never_buys_a_cheaper_recipe(options, probes, monkeypatch):
    probes(0.1, {8: 0.5, 12: 0.6, 16: 0.65})
    monkeypatch.setattr(costs.Means, "speed", 1e10)
    chosen = [planned(options("classification", f"budget={seconds}")).model for seconds in (11, 15, 17, 60, 1000)]
    blocks = [one.trained_blocks if one.encoder == VIT else -1 for one in chosen]
    assert blocks[0] == -1 and 0 in blocks and blocks[-1] == 6
    assert [min(count, 1) for count in blocks] == sorted(min(count, 1) for count in blocks)


@pytest.mark.parametrize(
    "option",
    ["model=light", "model.frozen=0", "model.max_stride=32", f"model.encoder={STEM}", "recipe.transformer=null"],
)
@pytest.mark.parametrize("task", ["classification", "detection"])
def test_options_that_describe_the_light_network_get_it(options, task, option):
    config = planned([one for one in options(task) if one.split("=")[0] != option.split("=")[0]] + [option])
    assert (config.model.encoder, config.model.token_stride, config.data.size) == (STEM, None, 64)


def test_given_options_win_over_the_choice(options, probes):
    probes(0.1, {4: 0.9})
    given = {"data.size": 48, "model.token_stride": 12, "model.trained_blocks": 1, "model.views": 3}
    given |= {"data.batch_size": 6, "trainer.max_epochs": 2}
    config = planned(options("classification", *(f"{key}={value}" for key, value in given.items())))
    assert config.model.encoder == VIT
    assert {key: config.get(key) for key in given} == given


def test_a_transformer_that_cannot_be_had_leaves_the_light_network_and_says_so(options, capsys):
    absent = "vit_tiny_patch16_384.augreg_in21k_ft_in1k"
    for task in ("classification", "segmentation"):
        overrides = [one.replace(VIT, absent) for one in options(task)]
        assert planned(overrides).model.encoder == STEM
        assert f"Chose the light network: {absent} cannot be downloaded." in capsys.readouterr().out


def test_with_no_weights_at_all_the_error_names_both_remedies(refused, tiny):
    error = refused("train", f"data.root={tiny['classification']}")
    assert "model.pretrained=false" in error and "model.weights" in error


def test_options_that_do_not_apply_are_refused(refused, options, small):
    assert "model.views does not apply" in refused("train", *small["classification"], "model.views=2")
    assert "from 0 to 12" in refused(
        "train", *options("classification", f"model.encoder={VIT}", "model.trained_blocks=13")
    )
    assert "whole-image labels" in refused("train", *options("detection", "model.trained_blocks=2"))


@pytest.mark.parametrize("task", ["classification", "segmentation"])
def test_cached_features_stand_for_the_pictures_that_the_network_would_see(options, task):
    """Under flips alone they are the same, to half precision."""
    flips = ("augment=none", "augment.flip_horizontal=0.5", "trainer.precision=32-true", "data.size=48")
    module, data = assemble(plan_training(Request(options(task, f"model.encoder={VIT}", "model.views=2", *flips))))
    batch = data.on_after_batch_transfer(next(iter(data.train_dataloader())), 0)
    with torch.no_grad():
        plain, mirrored = (module.network.eval().frozen_features(one) for one in (batch.images, batch.images.flip(3)))
    are_plain, are_mirrored = ((batch.features - one).abs().flatten(1).amax(1) < 0.02 for one in (plain, mirrored))
    if task == "segmentation":
        assert are_plain.all() and 0 < (batch.warp.step[:, 0] < 0).sum() < len(are_plain)
    else:
        assert (are_plain ^ are_mirrored).all() and are_plain.any() and are_mirrored.any()


@pytest.mark.slow
@pytest.mark.parametrize("task", ["classification", "multilabel", "regression", "detection", "segmentation"])
def test_a_transformer_trains_repeats_exports_and_is_fine_tuned(run, options, hub, tiny, task):
    first = run("train", *options(task, f"model.encoder={VIT}", "data.size=48", "trainer.max_epochs=2"))
    weights, start = first.folder / "model.safetensors", load_file(next(hub.glob(f"*{VIT}/snapshots/0/*")))
    learnt = {
        name
        for name, one in start.items()
        if "blocks" in name and not one.equal(load_file(weights)[f"encoder.body.{name}"])
    }
    assert {int(name.split(".")[1]) for name in learnt} == (
        set() if task in ("detection", "segmentation") else set(range(6, 12))
    )
    assert same_weights(first.folder, run("train", "--config-path", first.folder).folder)

    # Validation read the cache, and this reads the files.
    scored = run("evaluate", f"weights={weights}", f"data.root={tiny[task]}", "split=val").json("metrics.json")["val"]
    headline = next(iter(scored))
    assert scored[headline] == pytest.approx(
        float(logged(first.folder, f"val/{headline}")[-1][f"val/{headline}"]), abs=0.06, rel=0.02
    )
    assert (run("export", f"weights={weights}").folder / "model.onnx").exists()

    tuned = run("train", *options(task), f"weights={weights}", "data.size=64", "trainer.max_steps=1")
    positions = [load_file(one.folder / "model.safetensors")["encoder.body.pos_embed"] for one in (first, tuned)]
    assert positions[0].shape != positions[1].shape
    assert torch.equal(positions[0][:, 0], positions[1][:, 0])


@pytest.mark.slow
def test_real_probes_are_cached_and_a_sweeps_trials_share_the_features(run, options, tmp_path):
    overrides = options("classification", f"model.encoder={VIT}", f"cache_dir={tmp_path}", "trainer.max_epochs=1")
    chosen = run("train", *overrides)
    assert "a linear probe's R² is" in chosen.out
    files = {file: file.stat().st_mtime_ns for file in tmp_path.glob("features/*/*.npy")}
    run("sweep", *overrides, "sweep.trials=2")
    assert files and files == {file: file.stat().st_mtime_ns for file in tmp_path.glob("features/*/*.npy")}


@pytest.mark.slow
def test_a_resumed_run_ends_as_an_uninterrupted_one(run, options, monkeypatch):
    overrides = options("classification", f"model.encoder={VIT}", "data.size=48", "trainer.max_epochs=3")
    whole = run("train", *overrides)

    def interrupt(_, trainer, module):
        if trainer.current_epoch == 2:
            raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr("cv_pipeline.training.callbacks.checkpointing.LastCheckpoint.on_train_epoch_start", interrupt)
        cut_short = run("train", *overrides, status=130)
    assert (cut_short.folder / "checkpoints/last.ckpt").stat().st_size < 2 * (
        whole.folder / "model.safetensors"
    ).stat().st_size
    run("train", f"resume={cut_short.folder}")
    assert same_weights(whole.folder, cut_short.folder)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("task", "more"),
    [
        ("classification", ["trainer.devices=2", "data.size=48"]),
        ("detection", ["trainer.devices=2"]),
        ("segmentation", ["data.crop=32"]),
        ("detection", ["data.crops=true", "data.size=48"]),
        ("classification", ["augment=camera", "data.size=48"]),
    ],
)
def test_it_works_on_two_devices_in_tiles_on_crops_and_after_albumentations(options, tmp_path, task, more):
    overrides = options(task, f"model.encoder={VIT}", "trainer.max_steps=3", f"run_dir={tmp_path / 'run'}", *more)
    if "data.crops=true" in more:
        overrides[0] = "task=classification"
    with started("train", *overrides) as process:
        assert process.wait() == 0, process.communicate()
    model = yaml.safe_load((tmp_path / "run/config.yaml").read_text())["model"]
    assert model["token_stride"] and (model["views"] == 0) == (more[0] in ("data.crop=32", "augment=camera"))
    assert np.isfinite(next(iter(json.loads((tmp_path / "run/metrics.json").read_text())["test"].values())))


def test_blocks_stay_frozen_where_few_images_already_probe_well(options, probes):
    for score, blocks in ((0.9, 0), (0.5, 6)):
        probes(0.1, {8: score, 12: score})
        assert planned(options("classification")).model.trained_blocks == blocks


@pytest.mark.parametrize("task", ["classification", "detection"])
def test_a_size_at_which_a_transformer_would_take_hours_gets_the_light_network(options, task, monkeypatch, capsys):
    monkeypatch.setattr(costs, "_USUAL_WORK", 1e11)
    assert planned(options(task, "data.size=256")).model.encoder == STEM
    assert "a transformer would be too slow" in capsys.readouterr().out


@pytest.mark.parametrize("task", ["multilabel", "regression"])
def test_real_probes_take_every_kind_of_whole_image_label(options, task, capsys):
    planned(options(task, "data.size=32"))
    assert -0.5 < float(re.search(r"R² is (\S+) with it", capsys.readouterr().out)[1]) < 1


def test_augmentation_that_cached_views_cannot_give_runs_the_transformer_live(options):
    def views(*more, verb="train"):
        return plan_training(
            Request(options("classification", f"model.encoder={VIT}", "data.size=48", *more), verb=verb)
        ).config.model.views

    assert views("augment.flip_vertical=0.5") > 0 == views("augment.brightness=0.4")
    # A sweep's trials have no verb.
    assert views("augment.brightness=0.4", verb=None) == 0


def test_a_config_from_before_token_strides_reads_a_transformer_as_any_timm_model(options):
    model = planned(options("detection", f"model.encoder={VIT}", "model.token_stride=null")).model
    assert (model.token_stride, model.stem, model.views) == (None, None, 0)


def test_cached_maps_follow_a_window(tmp_path, monkeypatch):
    def redness(network, images):
        """In place of the transformer, whose features need not stay where they come from."""
        pooled = torch.nn.functional.avg_pool2d(network._normalised(images)[:, :1], 8)
        return pooled.permute(0, 2, 3, 1)

    monkeypatch.setattr(Network, "frozen_features", redness)
    root, plain = (
        sparse_blocks(tmp_path, side=40),
        (f"augment.{name}=0" for name in ("brightness", "contrast", "saturation")),
    )
    overrides = [f"data.root={root}", f"cache_dir={tmp_path / '.cache'}", f"model.encoder={VIT}", "data.size=320"]
    module, data = assemble(plan_training(Request([*overrides, *AUTO, *plain, "augment.window=128"])))
    batch = data.on_after_batch_transfer(next(iter(data.train_dataloader())), 0)
    expected = module.network.frozen_features(batch.images)
    assert batch.features.shape == expected.shape == (len(expected), 16, 16, 1)
    assert np.corrcoef(batch.features.flatten(), expected.flatten())[0, 1] > 0.95


def test_a_run_that_would_take_too_long_gets_windows_and_then_coarser_tokens(tmp_path, monkeypatch):
    monkeypatch.setattr(costs.Means, "speed", 1e9)
    monkeypatch.setattr(costs.Means, "light_seconds", lambda _, pixels: pixels / 2e5)
    overrides = [f"data.root={sparse_blocks(tmp_path)}", *AUTO]

    def chosen(seconds, *more):
        monkeypatch.setattr(spatial, "_LONG_SECONDS", seconds)
        config = planned([*overrides, *more])
        return config.augment.window, config.model.token_stride, config.trainer.max_epochs

    choices = [chosen(seconds) for seconds in (5000, 800, 320, 220, 100)]
    usual, finer, coarser, fewer, hopeless = choices
    assert [one[0] for one in choices] == [None, 160, 160, 160, None] and hopeless == usual
    assert finer[1] < coarser[1] and finer[2] > coarser[2] >= usual[2]
    assert fewer[1] > coarser[1] and usual[2] / 2 <= fewer[2] < usual[2]
    assert chosen(800, "trainer.max_epochs=200") == (None, usual[1], 200)
