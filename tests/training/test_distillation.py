import shutil

import pytest
import torch
from PIL import Image

import cv_pipeline
from cv_pipeline.catalogue import TASKS
from cv_pipeline.data.sources.synthetic import write_scenes
from cv_pipeline.tasks.distillation import hint_loss
from tests.helpers import WITH_GRADIENTS, logged, released_model, save, scenes


def test_the_hint_loss_is_what_no_linear_map_explains():
    generator = torch.Generator().manual_seed(0)
    maps, other = (torch.randn(8, 6, 9, 9, generator=generator) for _ in range(2))
    hints = maps.permute(0, 2, 3, 1) @ torch.randn(6, 20, generator=generator) + 3
    assert hint_loss(maps, hints) < 0.01 and hint_loss(other, hints) > 0.97
    # What lies beyond the picture does not count.
    hints[:, :, 6:] = 0
    assert hint_loss(maps, hints) < 0.01 and hint_loss(maps, 0 * hints) == 0


@pytest.mark.parametrize(
    "task", [pytest.param(one, marks=[pytest.mark.slow] * (one != "classification")) for one in WITH_GRADIENTS]
)
def test_each_task_learns_from_a_teacher_and_its_labels(quick, small, tmp_path, task):
    teacher = (
        quick(task, "data.size=48", "threshold=0.002" if TASKS[task].kind.unit == "boxes" else "seed=0").folder
        / "model.safetensors"
    )
    for number, scene in enumerate(scenes(5, seed=9)):
        save(tmp_path / f"{number}.png", scene.resize((70, 50)))
    options = f"teacher={teacher}", f"data.unlabelled={tmp_path}"
    outcome = quick(task, *options, "trainer.max_steps=6")
    assert (
        "labelled 5 further images" in outcome.out and outcome.json("dataset.json")["splits"]["train"]["images"] == 36
    )
    assert cv_pipeline.load(outcome.folder / "model.safetensors").card.resize.width == 48
    _, data = cv_pipeline.assemble(None, *small[task], *options)
    further = data.data.packs["train"].samples[36:]
    for sample, expected in zip(further, cv_pipeline.load(teacher).predict(tmp_path), strict=True):
        classes, target = data.data.dataset.classes, sample.target
        if expected.boxes is not None:
            assert (
                [classes[one] for one in target.labels[~target.ignored]] == [box.label for box in expected.boxes] != []
            )
        elif expected.mask is not None:
            assert (target.pixels() == expected.mask).all()
        elif expected.values:
            assert target.values.tolist() == pytest.approx([*expected.values.values()])
        else:
            assert {classes[one] for one in target.counts()} == {
                *([expected.label] if expected.label else expected.labels)
            }


def test_cached_hints_follow_the_augmentation_and_are_learnt(small, quick):
    options = f"teacher={quick('segmentation').folder / 'model.safetensors'}", "augment.flip_horizontal=0.5"
    _, data = cv_pipeline.assemble(None, *small["segmentation"], *options)
    batch = data.on_after_batch_transfer(next(iter(data.train_dataloader())), 0)
    live = data.teacher.encode(batch.images)
    centred = [one - one.mean((0, 1, 2)) for one in (batch.hints, live, live.flip(2))]
    right, mirrored = (torch.cosine_similarity(centred[0], one, dim=3).mean() for one in centred[1:])
    assert data.teacher.views and right > mirrored + 0.1
    plain, taught = (
        float(
            logged(
                quick("segmentation", *options, "trainer.max_steps=1", f"model.teacher_weight={weight}").folder,
                "train/loss",
            )[0]["train/loss"]
        )
        for weight in (0, 2)
    )
    assert plain < taught < plain + 2


def test_no_held_out_image_takes_part_under_any_name(quick, tiny, tmp_path):
    teacher, root = quick("segmentation").folder / "model.safetensors", tiny["segmentation"]
    shutil.copytree(root / "images", tmp_path / "copies")
    for number, file in enumerate(sorted(root.glob("images/test/*"))[:3]):
        save(tmp_path / f"resaved {number}.png", Image.open(file).resize((96, 96), Image.Resampling.BICUBIC))
    save(tmp_path / "new.png", scenes(1, seed=9)[0])
    (tmp_path / "broken.jpg").write_text("")
    out = quick("segmentation", f"teacher={teacher}", f"data.unlabelled={tmp_path}").out
    assert (
        "1 further image. Left out: 39 held out, or related to one that is; 36 labelled already, or repeated; 1 unr"
        in out
    )
    assert "36 held out" in quick("segmentation", f"teacher={teacher}", f"data.unlabelled={root}", status=2).err


def test_what_the_teacher_trained_on_is_not_held_out_from_the_student(run, tmp_path):
    write_scenes(tmp_path / "a", "classification", (36, 12, 12), seed=3)
    shutil.copytree(tmp_path / "a", tmp_path / "b")
    moved = min((tmp_path / "b/train").rglob("*.jpg"))
    moved.rename(tmp_path / "b/test" / moved.parent.name / moved.name)
    options = "model.pretrained=false", "model.width=8", "trainer.max_steps=1"
    teacher = run("train", f"data.root={tmp_path / 'a'}", *options).folder / "model.safetensors"
    assert (
        run("train", f"data.root={tmp_path / 'b'}", f"teacher={teacher}", *options).json("metrics.json")["test"][
            "images"
        ]
        == 12
    )


def test_a_teacher_that_does_not_suit_is_refused(quick, tmp_path):
    for options, message in (
        ([f"teacher={released_model('segmentation')}"], "teacher is a model for segmentation"),
        (
            [f"teacher={released_model('classification')}", "data.drop=[ring]"],
            "Only one of the teacher and the data has ring",
        ),
        ([f"data.unlabelled={tmp_path}"], "needs teacher="),
    ):
        assert message in quick("classification", *options, status=2).err


@pytest.mark.slow
def test_a_run_is_not_resumed_with_another_teacher(quick, refused, tmp_path):
    first, second = (quick("classification", f"seed={seed}").folder / "model.safetensors" for seed in (0, 1))
    outcome = quick("classification", f"teacher={first}")
    assert outcome.json("dataset.json")["teacher"]["labelled_images"] == 0
    shutil.copyfile(second, first)
    assert "The teacher, or" in refused("train", f"resume={outcome.folder}")


def test_a_whole_image_student_keeps_its_last_stage_unless_told_otherwise(quick, small):
    teacher = f"teacher={quick('classification').folder / 'model.safetensors'}"
    for options, stride in (([], 32), (["model.max_stride=16"], 16)):
        module, _ = cv_pipeline.assemble(None, *small["classification"], teacher, *options)
        assert module.card.architecture.max_stride == stride
