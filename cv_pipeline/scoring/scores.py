"""What every scorer takes and gives."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, Generic, NamedTuple, Self, TypeVar

import numpy as np
from numpy.typing import NDArray

from cv_pipeline.arrays import Floats, Integers
from cv_pipeline.records import Dataset
from cv_pipeline.scoring.findings import Cost, Example
from cv_pipeline.targets import Decoding

Row = TypeVar("Row")

THRESHOLDS = np.linspace(0, 1, 101)


class Estimates(NamedTuple):
    """The scores that get intervals."""

    summary: dict[str, float]
    per_class: dict[str, Floats]


Statistic = Callable[[Floats], Estimates]
"""From a weight for each image, which is how often it counts."""


@dataclass(frozen=True, kw_only=True)
class ScoringOptions:
    ious: tuple[float, ...] = (0.5,)
    """Overlaps at which boxes are matched. The first gives precision, recall and the confusion matrix."""
    min_precision: float | None = None
    min_recall: float | None = None
    false_rejects: float | None = None
    """The share of good images that a verdict's threshold is to fail."""
    background: int | None = None
    """The class of masks that is no object."""
    with_objects: bool = True
    """Whether the connected objects of masks are matched too."""
    calibrate: bool = True
    """Whether tuning fits a classifier's temperature too."""
    sigmas: tuple[float, ...] = ()
    """Of OKS: one for all keypoints, or one for each. None gives the usual ones."""
    training_means: tuple[float, ...] = ()
    """What a regressor is compared with always guessing."""


class Curve(NamedTuple):
    recall: Floats
    precision: Floats
    totals: Floats
    """(2, THRESHOLDS) the hits and the predictions that reach each."""
    support: float


@dataclass(frozen=True, kw_only=True)
class Scores:
    """NaN stands for undefined. Images are numbered as they were added."""

    classes: Sequence[str]
    summary: dict[str, float]
    """The headline score comes first."""
    per_class: dict[str, NDArray[Any]]
    weakness: str = "f1"
    """The column of `per_class` in which the weakest classes are lowest."""
    perfect: Mapping[str, float] | None = None
    """The best value of each score, unless all are shares from 0 to 1."""
    guessing: tuple[str, float] | None = None
    """A score that has an interval, and the most that it comes to for a model that ignores the images."""
    confusion: Integers | None = None
    """Truth in rows, predictions in columns. For boxes, a last row and column stand for "nothing"."""
    curves: dict[int, Curve] = field(default_factory=dict)
    points: Floats | None = None
    """(images, targets, 2) true and predicted values."""
    badness: Floats
    """(images,) 0 where the prediction is right."""
    suspects: Callable[[], list[Example]] = list
    """Labels that the model contradicts. Like the next two, it is found only for a report."""
    examples: Callable[[], Iterable[Example]] = list
    """What is right and what is wrong."""
    costs: Callable[[], list[Cost]] = list
    statistic: Statistic
    labelled: Integers
    predicted: Integers
    """Both (N, 2): an image, and a class that its labels or its predictions hold."""
    describe_badness: Callable[[float], str] = str
    per_point: dict[str, dict[str, Any]] = field(default_factory=dict)
    """Each keypoint's scores."""
    per_image: dict[str, Integers] = field(default_factory=dict)
    """The columns of `counts.csv`."""
    overlap: str = "IoU"
    """What objects are matched by."""
    sigmas: tuple[float, ...] = ()
    suspicion: str = ""
    """What a suspect's weight is."""
    errors: dict[str, int] = field(default_factory=dict)
    background: int | None = None
    """The class of masks that is no object."""
    settings: dict[str, float] = field(default_factory=dict)

    @property
    def are_shares(self) -> bool:
        return self.perfect is None

    @property
    def headline(self) -> str:
        return next(iter(self.summary))


class Scorer(ABC, Generic[Row]):
    """Keeps a small row for each image, so that memory does not grow with the images' size."""

    headline: ClassVar[str]
    lower_is_better: ClassVar[bool] = False
    rates: ClassVar[tuple[str, ...]] = ("precision", "recall")
    """The scores that are watched beside the headline."""
    labels_images: ClassVar[bool] = False
    """If so, the threshold between two classes is the verdict's too."""

    def __init__(self, classes: Sequence[str], options: ScoringOptions) -> None:
        self.classes, self.options = classes, options
        self.rows: dict[int, Row] = {}

    @classmethod
    def untuned(cls, dataset: Dataset, positive: int | None) -> Decoding:
        """What is known before any prediction: from the training split, or else the first that there is.

        `positive` is the class that is looked for, if the user or a background has told it.
        """
        return Decoding(thresholds=(0.5,) * len(dataset.classes), fields=dataset.fields, points=dataset.skeleton.names)

    @abstractmethod
    def add(self, image: int, prediction: Any, truth: Any) -> None: ...

    @abstractmethod
    def scores(self, thresholds: Floats) -> Scores:
        """`thresholds` are each class's, for the tasks that have them."""

    def tune_ahead(self, decoding: Decoding, pairs: Iterable[tuple[Any, Any]]) -> Decoding:
        """Fit what changes the predictions themselves, on validation's (prediction, truth) pairs."""
        return decoding

    def tune(self, decoding: Decoding) -> Decoding:
        """Fit the decoding to the images added, which must be validation images."""
        return decoding

    def defect_scores(self, good: int | None) -> Sequence[float | None]:
        """Each image's, as in `Target.defect_score`. A scorer that does not keep them gives no verdicts."""
        return [None] * len(self.rows)

    def merge(self, other: Self) -> None:
        """Take in a scorer of other images."""
        self.rows |= other.rows

    def ordered_rows(self) -> list[Row]:
        return [self.rows[image] for image in sorted(self.rows)]


class ExclusiveScorer(Scorer[Row]):
    """For classes that exclude each other. Only two of them have a threshold, which they share."""

    @classmethod
    def untuned(cls, dataset: Dataset, positive: int | None) -> Decoding:
        if len(dataset.classes) != 2:
            return Decoding()
        return Decoding(positive=dataset.rarest_class() if positive is None else positive)


def one_in(support: NDArray[Any]) -> float:
    """The mean recall of any guess among the classes in the truth, which no guess's mean IoU exceeds."""
    return 1 / present if (present := np.count_nonzero(support)) > 1 else np.nan


def count_confusion(truth: NDArray[Any], predicted: NDArray[Any], size: int) -> Integers:
    return np.bincount(truth * size + predicted, minlength=size * size).reshape(size, size)


def ratio(part: Any, whole: Any) -> Floats:
    """NaN where the whole is 0."""
    return np.asarray(part / np.where(np.asarray(whole) > 0, whole, np.nan))


def class_mean(values: Floats, support: NDArray[Any]) -> float:
    """The mean over the classes with a value or with examples. One that is never predicted counts as 0."""
    counted = (support > 0) | ~np.isnan(values)
    return float(np.nan_to_num(values[counted]).mean()) if counted.any() else np.nan


def rates(hits: NDArray[Any], support: NDArray[Any], predicted: NDArray[Any]) -> dict[str, Floats]:
    """Each class's precision, recall and F1. One that is predicted but has no examples scores 0, and has no recall."""
    return {
        "precision": ratio(hits, predicted),
        "recall": ratio(hits, support),
        "f1": ratio(2 * hits, support + predicted),
    }


def mean_rates(hits: NDArray[Any], support: NDArray[Any], predicted: NDArray[Any]) -> dict[str, float]:
    return {name: class_mean(values, support) for name, values in rates(hits, support, predicted).items()}


def margins(confusion: Integers, num_classes: int) -> tuple[Integers, Integers, Integers]:
    """Each class's hits, examples and predictions."""
    return confusion.diagonal()[:num_classes], confusion.sum(1)[:num_classes], confusion.sum(0)[:num_classes]


def curve(hits: NDArray[Any], predicted: NDArray[Any], scores: Floats, support: float, points: int = 200) -> Curve:
    """From running totals as the threshold falls through `scores`, thinned to about `points`."""
    rises = np.flatnonzero(np.diff(hits, prepend=0))
    shown = np.unique(rises[np.linspace(0, len(rises) - 1, min(points, len(rises))).astype(int)])
    reached = np.searchsorted(-scores, 1e-9 - THRESHOLDS)
    totals = np.stack([np.append(0, hits)[reached], np.append(0, predicted)[reached]])
    return Curve(hits[shown] / support, hits[shown] / predicted[shown], totals, support)


def class_costs(name: str, values: Floats, support: NDArray[Any]) -> list[Cost]:
    """What each class takes from the score `name`, which is the `class_mean` of `values`."""
    counted = np.flatnonzero((support > 0) | ~np.isnan(values))
    return [Cost("class", name, (1 - np.nan_to_num(values[i])) / len(counted), (i,)) for i in counted.tolist()]


def confused_pairs(confusion: Integers, count: int = 5) -> list[tuple[int, int]]:
    """The pairs of classes that are taken for each other the most, either way round."""
    both = np.triu(confusion + confusion.T, 1)
    rows, columns = np.nonzero(both)
    return [(int(rows[i]), int(columns[i])) for i in np.argsort(-both[rows, columns], kind="stable")[:count]]
