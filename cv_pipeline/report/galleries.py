"""Pictures with their captions: of a data set's labels, of a training batch, and of a model's outcomes."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import islice
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from PIL import Image

from cv_pipeline.data.dataset.leaks import leaked_pairs
from cv_pipeline.parallel import parallel_map
from cv_pipeline.records import Dataset, Sample
from cv_pipeline.report import wording
from cv_pipeline.report.outcomes import Key, Outcome, Rules, outcome_of
from cv_pipeline.report.pictures import LARGE, MEDIUM, SMALL, Photo, Picture, close_up, embedded, whole
from cv_pipeline.scoring.evaluation import Evaluation
from cv_pipeline.scoring.findings import Example, in_turns
from cv_pipeline.scoring.suspects import ranked_suspects
from cv_pipeline.targets import Target

if TYPE_CHECKING:
    from cv_pipeline.data.batch import Batch


class Card(NamedTuple):
    pictures: list[Picture]
    notes: list[str]
    files: list[str]


def _count(dataset: Dataset) -> int:
    return 6 if dataset.kind.spatial else 12


def _label(target: Target, classes: Sequence[str]) -> list[str]:
    return [] if target.spatial else [target.text(classes)]


def rules_of(evaluation: Evaluation) -> Rules:
    scores = evaluation.scores
    return Rules(scores.classes, scores.settings.get("iou", 0.5), scores.background, scores.sigmas)


def said_of_whole(prediction: Target, truth: Target, classes: Sequence[str]) -> list[str]:
    sides = (("labelled", truth), ("predicted", prediction))
    return [f"{side}: {text}" for side, target in sides for text in _label(target, classes)]


def _outcomes(
    evaluation: Evaluation, images: Sequence[int], note: Callable[[int], str]
) -> tuple[list[Card], list[Key]]:
    """Each image whole, with the legend of their drawing."""
    classes = evaluation.scores.classes

    def card(item: tuple[int, Target]) -> tuple[Card, list[Key]]:
        image, prediction = item
        sample, notes = evaluation.samples[image], list(filter(None, [note(image)]))
        photo, truth = Photo.of(evaluation.dataset.root, sample, LARGE), sample.target
        if not prediction.spatial:
            return Card([embedded(photo.plain())], said_of_whole(prediction, truth, classes) + notes, [sample.name]), []
        outcome = outcome_of(prediction, truth, rules_of(evaluation))
        sides = {side: {"labelled": truth, "predicted": prediction}[side] for side in outcome.beside}
        pictures = [embedded(photo.with_target(one, classes, MEDIUM), side) for side, one in sides.items()]
        outcome.draw(picture := photo.view(MEDIUM if sides else LARGE), whole(photo.size))
        return Card([*pictures, embedded(picture, outcome.caption)], notes, [sample.name]), outcome.legend

    made = list(parallel_map(card, evaluation.shown(images).items(), 1))
    return [one for one, _ in made], made[0][1] if made else []


def worst_images(evaluation: Evaluation) -> tuple[list[Card], list[Key]]:
    scores, images = evaluation.scores, evaluation.worst(_count(evaluation.dataset))
    is_spatial = evaluation.dataset.kind.spatial
    return _outcomes(evaluation, images, lambda image: scores.describe_badness(scores.badness[image]) * is_spatial)


def wrong_verdicts(evaluation: Evaluation, *, escapes: bool) -> tuple[list[Card], list[Key]]:
    """Kinds of defect take turns, and a part is shown twice only when all have been."""
    if (verdicts := evaluation.verdicts) is None:
        return [], []
    images = in_turns(verdicts.mistakes(escapes=escapes), lambda image: tuple(verdicts.defects[image]))
    images = in_turns(images, verdicts.clusters.__getitem__)[: _count(evaluation.dataset) // (1 if escapes else 2)]

    def note(image: int) -> str:
        return f"{', '.join(verdicts.defects[image]) or 'good'}: a score of {verdicts.scores[image]:.3g}"

    return _outcomes(evaluation, images, note)


def close_ups(evaluation: Evaluation, examples: Sequence[Example], long_side: int = SMALL) -> dict[Example, Card]:
    """Each with what its caption is about marked. An image is read once, however many examples it has."""
    by_image = defaultdict[int, list[Example]](list)
    for example in dict.fromkeys(examples):
        by_image[example.image].append(example)
    is_spatial = evaluation.dataset.kind.spatial
    predictions = evaluation.shown(by_image) if is_spatial else {}

    def cards(image: int) -> list[tuple[Example, Card]]:
        sample, made = evaluation.samples[image], []
        photo = Photo.of(evaluation.dataset.root, sample, 4 * long_side if is_spatial else long_side)
        outcome = outcome_of(predictions[image], sample.target, rules_of(evaluation)) if is_spatial else Outcome()
        for example in by_image[image]:
            files = [sample.name]
            if window := outcome.locate(example):
                shown = close_up(window, photo.size)
                outcome.draw(picture := photo.view(long_side, shown), shown, example)
                size = f"; {window[2] - window[0]}×{window[3] - window[1]} pixels" * bool(example.window)
                files.append(f"at {window[0]}, {window[1]}{size}")
            else:
                picture = photo.plain()
            made.append((example, Card([embedded(picture)], [wording.of_example(example, evaluation)], files)))
        return made

    return dict(pair for made in parallel_map(cards, by_image, 4) for pair in made)


def suspect_labels(evaluations: Mapping[str, Evaluation]) -> list[Card]:
    """The first rows of `suspects.csv`."""
    ranked = ranked_suspects(evaluations.values())[: _count(next(iter(evaluations.values())).dataset)]
    cards = {
        split: close_ups(evaluation, [one for owner, one in ranked if owner is evaluation], MEDIUM)
        for split, evaluation in evaluations.items()
    }
    return [
        cards[owner.split][one]._replace(
            notes=[f"confidence {one.weight:.4f} · {owner.split}", wording.of_suspect(one, owner.scores.classes)]
        )
        for owner, one in ranked
    ]


def leaked_images(dataset: Dataset) -> list[Card]:
    return [
        Card(
            [embedded(Photo.of(dataset.root, one, SMALL).plain(), str(one.split)) for one in (held_out, train)],
            ["a copy" if held_out.whole_picture == train.whole_picture else "a relative"],
            [held_out.name, train.name],
        )
        for held_out, train in islice(leaked_pairs(dataset), 6)
    ]


def augmented_inputs(batch: "Batch", classes: Sequence[str]) -> Iterator[tuple[Image.Image, list[str]]]:
    """The first few, each with its label drawn on it or as a caption."""
    images = batch.images[:12].round().byte().permute(0, 2, 3, 1).numpy()
    for pixels, target in zip(images, batch.targets.unstack(), strict=False):
        image = Image.fromarray(pixels)
        yield Photo(image, image.size).with_target(target, classes, 320), _label(target, classes)


def augmented_batch(batch: "Batch", classes: Sequence[str]) -> list[Card]:
    return [Card([embedded(picture)], notes, []) for picture, notes in augmented_inputs(batch, classes)]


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
        picture = Photo.of(dataset.root, sample, LARGE).with_target(sample.target, dataset.classes, 640)
        return Card([embedded(picture)], _label(sample.target, dataset.classes), [sample.name])

    return list(parallel_map(card, chosen, chunk_size=1))
