"""Which images the page shows, and what it says under each."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from itertools import islice
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from PIL import Image

from cv_pipeline.data.dataset.leaks import leaked_pairs
from cv_pipeline.parallel import parallel_map
from cv_pipeline.records import Dataset, Sample
from cv_pipeline.report.pictures import LARGE, SMALL, drawn, sample_pictures
from cv_pipeline.scoring.evaluation import Evaluation
from cv_pipeline.scoring.scores import Missed
from cv_pipeline.targets import Target

if TYPE_CHECKING:
    from cv_pipeline.data.batch import Batch

_MOST_MISSED = 6
_LEAST_CLOSE_UP = 48


class Card(NamedTuple):
    pictures: list[tuple[str, str]]
    """Data URLs with their captions."""
    notes: list[str]
    files: list[str]


def _count(dataset: Dataset) -> int:
    return 6 if dataset.kind.spatial else 12


def _label(target: Target, classes: Sequence[str]) -> list[str]:
    return [] if target.spatial else [target.text(classes)]


def _compared(evaluation: Evaluation, images: Sequence[int], notes: Iterable[list[str]]) -> list[Card]:
    root, classes = evaluation.dataset.root, evaluation.scores.classes

    def card(item: tuple[int, Target, list[str]]) -> Card:
        image, prediction, remarks = item
        sample = evaluation.samples[image]
        if prediction.spatial:
            pictures = sample_pictures(root, sample, LARGE, [sample.target, prediction], classes)
            return Card(list(zip(pictures, ("labelled", "predicted"), strict=True)), remarks, [sample.name])
        said = [
            f"{side} {text}"
            for side, target in (("labelled", sample.target), ("predicted", prediction))
            for text in _label(target, classes)
        ]
        return Card([(sample_pictures(root, sample, SMALL, [None])[0], "")], said, [sample.name])

    return list(parallel_map(card, zip(images, evaluation.shown(images), notes, strict=True), chunk_size=1))


def worst_images(evaluation: Evaluation) -> list[Card]:
    images = evaluation.worst(_count(evaluation.dataset))
    return _compared(
        evaluation, images, ([evaluation.scores.describe_badness(evaluation.scores.badness[image])] for image in images)
    )


def suspect_labels(evaluations: Mapping[str, Evaluation]) -> list[Card]:
    cards = []
    for evaluation in evaluations.values():
        suspects = evaluation.scores.suspects[: _count(evaluation.dataset) // len(evaluations)]
        classes = evaluation.scores.classes
        notes = (
            [
                f"the model sees {'none' if one.prediction is None else classes[one.prediction]} where the labels have "
                f"{'none' if one.label is None else classes[one.label]}"
            ]
            for one in suspects
        )
        cards += _compared(evaluation, [one.image for one in suspects], notes)
    return cards


def missed_objects(evaluation: Evaluation) -> list[Card]:
    """Close-ups, with the classes taking turns."""
    turns: Counter[int] = Counter()

    def turn(one: Missed) -> int:
        turns[one.label] += 1
        return turns[one.label]

    chosen, classes = sorted(evaluation.scores.missed, key=turn)[:_MOST_MISSED], evaluation.scores.classes

    def card(item: tuple[Missed, Target]) -> Card:
        (image, label, box), prediction = item
        sample, corners = evaluation.samples[image], np.reshape(box, (2, 2))
        sides = np.minimum(max(_LEAST_CLOSE_UP, 2 * np.ptp(corners, axis=0).max()), sample.header.size)
        start = (corners.mean(0) - sides / 2).astype(int).clip(0, sample.header.size - sides)
        window = tuple(np.concatenate([start, start + sides]).tolist())
        targets = [sample.target.within(window), prediction.within(window)]
        pictures = sample_pictures(evaluation.dataset.root, sample, SMALL, targets, classes, window)
        note = f"{classes[label]} at {box[0]}, {box[1]}; {box[2] - box[0]}×{box[3] - box[1]} pixels"
        return Card(list(zip(pictures, ("labelled", "predicted"), strict=True)), [note], [sample.name])

    return list(parallel_map(card, zip(chosen, evaluation.shown([one.image for one in chosen]), strict=True), 1))


def leaked_images(dataset: Dataset) -> list[Card]:
    return [
        Card(
            [(sample_pictures(dataset.root, one, SMALL, [None])[0], str(one.split)) for one in (held_out, train)],
            ["a copy" if held_out.whole_picture == train.whole_picture else "a relative"],
            [held_out.name, train.name],
        )
        for held_out, train in islice(leaked_pairs(dataset), 6)
    ]


def augmented_batch(batch: "Batch", classes: Sequence[str]) -> list[Card]:
    images = batch.images[:12].round().byte().permute(0, 2, 3, 1).numpy()
    return [
        Card(
            [
                (
                    drawn(
                        Image.fromarray(pixels), LARGE if target.spatial else SMALL, pixels.shape[1], target, classes
                    ),
                    "",
                )
            ],
            _label(target, classes),
            [],
        )
        for pixels, target in zip(images, batch.targets.unstack(), strict=False)
    ]


def labelled_samples(dataset: Dataset, count: int = 24) -> list[Card]:
    """Images chosen so that as many classes as possible appear."""
    seen: Counter[int] = Counter()
    shuffled = [dataset.samples[i] for i in np.random.default_rng(0).permutation(len(dataset.samples))[:2000]]
    present = {sample.name: list(sample.target.counts()) for sample in shuffled}
    chosen: list[Sample] = []
    while shuffled and len(chosen) < count:
        chosen.append(
            min(shuffled, key=lambda sample: min((seen[index] for index in present[sample.name]), default=count))
        )
        shuffled = [sample for sample in shuffled if sample is not chosen[-1]]
        seen.update(present[chosen[-1].name])

    def card(sample: Sample) -> Card:
        picture = sample_pictures(
            dataset.root, sample, LARGE if dataset.kind.spatial else SMALL, [sample.target], dataset.classes
        )[0]
        return Card([(picture, "")], _label(sample.target, dataset.classes), [sample.name])

    return list(parallel_map(card, chosen, chunk_size=1))
