"""`report.html`, for a scored model and for an inspected data set."""

import itertools
import platform
import shlex
from collections.abc import Callable, Mapping
from datetime import datetime
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import jinja2
import numpy as np

from cv_pipeline.console import counted, number, printable
from cv_pipeline.data.dataset.leaks import leaks
from cv_pipeline.data.dataset.summary import describe, remarks
from cv_pipeline.drawing import class_colour
from cv_pipeline.files import write_text
from cv_pipeline.inference.card import ModelCard
from cv_pipeline.records import Dataset
from cv_pipeline.report import charts, galleries, problems, wording
from cv_pipeline.report.confusion import MOST_CLASSES, Confusion
from cv_pipeline.report.examples import Examples
from cv_pipeline.scoring.evaluation import Evaluation
from cv_pipeline.scoring.generalisation import generalisation_gap
from cv_pipeline.scoring.out_of_fold import LearningCurve
from cv_pipeline.scoring.scores import Scores
from cv_pipeline.scoring.verdicts import percent
from cv_pipeline.targets import Anomaly, Label, Mask, Tags, Values

if TYPE_CHECKING:
    from cv_pipeline.data.batch import Batch
    from cv_pipeline.nets.network import Network

_LIBRARIES = ("cv-pipeline", "torch", "torchvision", "lightning", "timm", "hotcoco", "numpy", "pillow")
_MOST_COLOURED_CURVES = 12
_MOST_TABLE_ROWS = 500
_MOST_BYTES = 4_600_000
"""The examples get what the rest of the page leaves of this."""


class Training(NamedTuple):
    epochs: list[dict[str, float]]
    best_epoch: int
    why_kept: str
    batch: "Batch"


class Audit(NamedTuple):
    """What was found of the training labels."""

    evaluation: Evaluation
    curve: LearningCurve | None
    pairs: list[tuple[str, str, float]]
    by_probe: bool = False
    trained: Scores | None = None
    """The final model's own scores, if a model has judged them. The `evaluation` is then a model's too."""
    is_early: bool = False
    """Whether that model is from early in the run."""


class NextStep(NamedTuple):
    reason: str
    command: str


def _versions() -> dict[str, str]:
    versions = {"python": platform.python_version()}
    for library in _LIBRARIES:
        try:
            versions[library] = version(library)
        except PackageNotFoundError:
            versions[library] = "not installed as a package"
    return versions


def templates() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("cv_pipeline.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "number": number,
        "counted": counted,
        "percent": percent,
        "title": wording.title,
        "css": charts.css,
        "class_colour": class_colour,
    }
    environment.globals |= {"new_id": itertools.count().__next__, "named": wording.named}
    return environment


def _renderer(
    template: str, verb: str, folder: Path, dataset: Dataset, config: str, **content: Any
) -> Callable[..., str]:
    environment, held_out = templates(), [split for split in ("val", "test") if split in dataset.splits]
    content |= {
        "verb": verb,
        "run": folder.absolute().name,
        "date": datetime.now().astimezone().strftime("%Y-%m-%d %H:%M %Z"),
        "repeat": shlex.join(["cv-pipeline", verb, "--config-path", str(folder.absolute())]),
        "dataset": dataset,
        "problem_kinds": problems.by_kind(dataset),
        "remarks": remarks(dataset),
        "leaked": galleries.leaked_images(dataset),
        "leak_count": sum(sum(leaks(dataset, split)[1]) for split in held_out),
        "most_rows": _MOST_TABLE_ROWS,
        "config": config,
        "versions": _versions(),
    }
    return lambda **more: printable(environment.get_template(template).render(**content, **more))


def weakest_first(scores: Scores) -> list[int]:
    """The classes that have examples."""
    present = np.flatnonzero(scores.per_class["support"])
    return [int(index) for index in present[np.argsort(scores.per_class[scores.weakness][present], kind="stable")]]


def _learning_curves(training: Training, scores: Scores) -> list[charts.Chart]:
    names = [f"val/{name}" for name in dict.fromkeys((scores.headline, "precision", "recall"))]
    return [
        charts.learning_curve(training.epochs, metrics, title, training.best_epoch)
        for metrics, title in ((["train/loss", "val/loss"], "loss"), (names, "score" if scores.are_shares else "error"))
    ]


def _insides(
    evaluation: Evaluation, card: ModelCard | None, network: "Network | None"
) -> dict[str, list[galleries.Card]]:
    if network is None or card is None:
        return {"feature_maps": [], "looks": []}
    from cv_pipeline.report import cam

    looks = cam.where_it_looked(evaluation, card, network) if card.kind in (Label, Tags) else []
    return {"feature_maps": cam.feature_maps(evaluation, card, network), "looks": looks}


def write_report(
    folder: Path,
    evaluations: Mapping[str, Evaluation],
    *,
    config: str,
    card: ModelCard | None,
    next_step: NextStep,
    training: Training | None = None,
    audit: Audit | None = None,
    network: "Network | None" = None,
) -> None:
    """The last of `evaluations` is shown in full.

    With a `network`, the page also shows what goes on inside it.
    """
    main = list(evaluations.values())[-1]
    scores, weakest, examples = main.scores, weakest_first(main.scores), Examples(main)
    coloured, rows = sorted(weakest[:_MOST_COLOURED_CURVES]), list(enumerate(main.per_class().items()))
    is_sorted, points = len(rows) > MOST_CLASSES, scores.points
    confusion = Confusion.of(scores, are_pixels=main.dataset.kind is Mask)
    # One pass with no loss has no curve.
    is_fitted = training is not None and not any("train/loss" in epoch for epoch in training.epochs)
    # Its worst images are its escapes and false rejects.
    only_verdicts = main.verdicts is not None and main.dataset.kind is Anomaly
    worst, legend = ([], []) if only_verdicts else galleries.worst_images(main)
    render = _renderer(
        "model.html",
        "train" if training else "evaluate",
        folder,
        main.dataset,
        config,
        main=main,
        evaluations=evaluations,
        card=card,
        training=training,
        costs=[(wording.of_cost(cost, main), cost) for cost in main.costs],
        next_step=next_step,
        class_rows=[rows[index] for index in dict.fromkeys([*weakest, *range(len(rows))])] if is_sorted else rows,
        sorted_by_weakness=is_sorted,
        class_intervals=main.per_class_intervals(),
        coloured=coloured,
        all_coloured=len(coloured) == len(weakest),
        precision_recall=charts.precision_recall(scores, coloured) if "precision" in scores.per_class else None,
        scatters=[]
        if points is None
        else [(scores.classes[i], charts.predicted_against_true(points[:, i])) for i in coloured],
        confusion=confusion,
        error_kinds=examples.kinds(),
        worst=worst,
        only_verdicts=only_verdicts,
        trade_off=main.verdicts and charts.trade_off(main.verdicts),
        escapes=galleries.wrong_verdicts(main, escapes=True),
        false_rejects=galleries.wrong_verdicts(main, escapes=False),
        legend=legend,
        suspects=galleries.suspect_labels({**evaluations, **({"train": audit.evaluation} if audit else {})}),
        audit=audit,
        label_curve=charts.label_curve(audit.curve.points, wording.title(audit.curve.headline))
        if audit and audit.curve
        else None,
        gap=generalisation_gap(audit.trained, evaluations["val"]) if audit and audit.trained else None,
        learning_curves=_learning_curves(training, scores) if training and len(training.epochs) > is_fitted else [],
        batch=galleries.augmented_batch(training.batch, main.dataset.classes) if training else [],
        **_insides(main, card, network),
    )
    groups = examples.groups(set(confusion.indices if confusion else ()), _MOST_BYTES - len(render(groups={}).encode()))
    write_text(folder / "report.html", render(groups=groups))


def write_dataset_report(folder: Path, dataset: Dataset, *, config: str) -> None:
    long_sides = np.array([max(sample.header.size) for sample in dataset.samples])
    sizes = [charts.histogram(long_sides, "long side, pixels", "images")] if dataset.samples else []
    spread = dataset.samples[:: -(-len(dataset.samples) // 200) or 1]
    if spread and len(objects := np.concatenate([sample.target.object_sizes()[1] for sample in spread])):
        sizes.append(charts.histogram(objects, f"object size in {len(spread)} of the images, pixels", "objects"))
    spreads = []
    if spread and dataset.kind is Values:
        columns = np.concatenate([dataset.values(split) for split in dataset.splits]).T[:_MOST_COLOURED_CURVES]
        spreads = [
            (name, charts.histogram(column[~np.isnan(column)], "value", "images", from_zero=False))
            for name, column in zip(dataset.classes, columns, strict=False)
        ]
    render = _renderer("dataset.html", "inspect", folder, dataset, config, described=describe(dataset))
    write_text(
        folder / "report.html", render(sizes=sizes, spreads=spreads, samples=galleries.labelled_samples(dataset))
    )
