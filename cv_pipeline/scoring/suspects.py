"""`suspects.csv`: the labels of all splits that are likeliest to be wrong, with a column for the user's corrections."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from cv_pipeline.data.dataset.corrections import KEEP
from cv_pipeline.files import spreadsheet_text, write_csv
from cv_pipeline.scoring.findings import Example
from cv_pipeline.targets import Label

if TYPE_CHECKING:
    from cv_pipeline.scoring.evaluation import Evaluation

_COLUMNS = ("split", "image", "label", "prediction", "confidence", "x0", "y0", "x1", "y1", "correction")
_NO_BOX = ("",) * 4


def ranked_suspects(evaluations: Iterable["Evaluation"]) -> list[tuple["Evaluation", Example]]:
    """The likeliest mistakes first."""
    pairs = ((evaluation, one) for evaluation in evaluations for one in evaluation.suspects)
    return sorted(pairs, key=lambda pair: -pair[1].weight)


def write_suspects(evaluations: Sequence["Evaluation"], path: Path) -> None:
    """The corrections that the run was given come last, so that this one file serves the next run too."""
    dataset, rows = evaluations[0].dataset, list[Sequence[object]]()
    # What the user has settled for a whole image is not asked again.
    settled = {(one.image, one.label or "", one.prediction or "") for one in dataset.corrections if one.box is None}
    kept = {one.image for one in dataset.corrections if one.correction == KEEP and dataset.kind is Label}
    for evaluation, one in ranked_suspects(evaluations):
        names = ("" if index is None else evaluation.scores.classes[index] for index in (one.label, one.prediction))
        if (texts := (evaluation.samples[one.image].name, *names)) not in settled and texts[0] not in kept:
            rows.append(
                [evaluation.split, *map(spreadsheet_text, texts), round(one.weight, 4), *(one.window or _NO_BOX), ""]
            )
    split_of = {sample.name: sample.split for sample in dataset.everything}
    for image, label, prediction, box, correction in dataset.corrections:
        texts = (image, label or "", prediction or "")
        rows.append(
            [split_of.get(image), *map(spreadsheet_text, texts), "", *(box or _NO_BOX), spreadsheet_text(correction)]
        )
    write_csv(path, [_COLUMNS, *rows])
