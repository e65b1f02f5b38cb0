"""`report.html`, for a scored model and for an inspected data set."""

import platform
from collections import Counter
from collections.abc import Mapping
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import jinja2
import numpy as np

from cv_pipeline.console import counted, number, printable
from cv_pipeline.data.dataset.summary import describe, remarks
from cv_pipeline.files import write_text
from cv_pipeline.inference.card import ModelCard
from cv_pipeline.records import Dataset
from cv_pipeline.report import charts, galleries
from cv_pipeline.report.pictures import css_colour
from cv_pipeline.scoring.evaluation import Evaluation
from cv_pipeline.scoring.scores import Scores
from cv_pipeline.targets import Label, Tags, Values

if TYPE_CHECKING:
    from cv_pipeline.data.batch import Batch
    from cv_pipeline.nets.network import Network

_LIBRARIES = ("cv-pipeline", "torch", "torchvision", "lightning", "timm", "hotcoco", "numpy", "pillow")
_MOST_CLASSES_IN_GRID = 24
_MOST_COLOURED_CURVES = 12
_MOST_TABLE_ROWS = 1000
_MOST_PROBLEMS = 200


class Training(NamedTuple):
    epochs: list[dict[str, float]]
    best_epoch: int
    batch: "Batch"


def _versions() -> dict[str, str]:
    versions = {"python": platform.python_version()}
    for library in _LIBRARIES:
        try:
            versions[library] = version(library)
        except PackageNotFoundError:
            versions[library] = "not installed as a package"
    return versions


def _render(template: str, folder: Path, dataset: Dataset, config: str, **content: Any) -> None:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("cv_pipeline.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"number": number, "counted": counted, "colour": css_colour}
    page = environment.get_template(template).render(
        dataset=dataset,
        described=describe(dataset),
        problem_counts=Counter(problem.kind for problem in dataset.problems),
        problems=dataset.problems[:_MOST_PROBLEMS],
        remarks=remarks(dataset),
        leaked=galleries.leaked_images(dataset),
        most_rows=_MOST_TABLE_ROWS,
        config=config,
        versions=_versions(),
        **content,
    )
    write_text(folder / "report.html", printable(page))


def _weakest_first(scores: Scores) -> list[int]:
    """The classes that have examples."""
    present = np.flatnonzero(scores.per_class["support"])
    return [int(index) for index in present[np.argsort(scores.per_class[scores.weakness][present], kind="stable")]]


def _scatters(scores: Scores, targets: list[int]) -> list[tuple[str, str]]:
    if (points := scores.points) is None:
        return []
    return [(scores.classes[i], charts.predicted_against_true(points[:, i])) for i in targets]


def _confusion(scores: Scores) -> dict[str, Any] | None:
    if (matrix := scores.confusion) is None:
        return None
    names = [*scores.classes, "(nothing)"][: len(matrix)]
    shares = matrix / matrix.sum(1, keepdims=True).clip(min=1)
    if len(scores.classes) <= _MOST_CLASSES_IN_GRID:
        return {"names": names, "matrix": matrix.tolist(), "shares": shares.tolist()}
    rows, columns = np.nonzero(matrix * ~np.eye(len(matrix), dtype=bool))
    commonest = np.argsort(-matrix[rows, columns], kind="stable")[:15]
    pairs = [
        (names[row], names[column], int(matrix[row, column]))
        for row, column in zip(rows[commonest], columns[commonest], strict=True)
    ]
    return {"chart": charts.heat_map(shares), "pairs": pairs}


def write_report(
    folder: Path,
    evaluations: Mapping[str, Evaluation],
    *,
    config: str,
    card: ModelCard | None,
    training: Training | None = None,
    network: "Network | None" = None,
) -> None:
    """The last of `evaluations` is shown in full.

    With a `network`, the page also shows what goes on inside it.
    """
    main = list(evaluations.values())[-1]
    scores, weakest = main.scores, _weakest_first(main.scores)
    coloured = sorted(weakest[:_MOST_COLOURED_CURVES])
    rows = list(enumerate(main.per_class().items()))
    curves = []
    if training:
        score_names = [f"val/{name}" for name in dict.fromkeys((scores.headline, "precision", "recall"))]
        curves = [
            charts.learning_curve(training.epochs, metrics, label, training.best_epoch)
            for metrics, label in (
                (["train/loss", "val/loss"], "loss"),
                (score_names, "score" if scores.are_shares else "error"),
            )
        ]
    maps, looks = [], []
    if network is not None and card is not None:
        from cv_pipeline.report import cam

        maps = cam.feature_maps(main, card, network)
        looks = cam.where_it_looked(main, card, network) if card.kind in (Label, Tags) else []
    _render(
        "model.html",
        folder,
        main.dataset,
        config,
        main=main,
        evaluations=evaluations,
        card=card,
        training=training,
        learning_curves=curves,
        class_rows=rows
        if len(rows) <= _MOST_CLASSES_IN_GRID
        else [rows[index] for index in dict.fromkeys([*weakest, *range(len(rows))])],
        sorted_by_weakness=len(rows) > _MOST_CLASSES_IN_GRID,
        coloured=coloured,
        all_coloured=len(coloured) == len(weakest),
        precision_recall=charts.precision_recall(scores, coloured) if "precision" in scores.per_class else None,
        scatters=_scatters(scores, coloured),
        feature_maps=maps,
        looks=looks,
        class_intervals=main.per_class_intervals(),
        confusion=_confusion(scores),
        missed=galleries.missed_objects(main),
        worst=galleries.worst_images(main),
        suspects=galleries.suspect_labels(evaluations),
        batch=galleries.augmented_batch(training.batch, main.dataset.classes) if training else [],
    )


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
    _render(
        "dataset.html",
        folder,
        dataset,
        config,
        sizes=sizes,
        spreads=spreads,
        samples=galleries.labelled_samples(dataset),
    )
