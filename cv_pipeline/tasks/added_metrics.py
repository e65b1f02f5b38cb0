"""The torchmetrics metrics that a user adds, and each kind of target in the form that those take."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from inspect import signature
from typing import Any, NamedTuple

import numpy as np
import torch
from scipy.special import softmax
from torch import Tensor, nn
from torchmetrics import Metric

from cv_pipeline import ranks
from cv_pipeline.catalogue import TASKS
from cv_pipeline.console import say
from cv_pipeline.errors import InputError
from cv_pipeline.inference.card import ModelCard
from cv_pipeline.targets import VOID, Outputs


class Scored(NamedTuple):
    """One held-out image."""

    number: int
    prediction: Any
    truth: Any
    outputs: Outputs


class MetricInputs(NamedTuple):
    arguments: Mapping[str, Any]
    """For the metrics that take them, unless the user gives others."""
    calls: Callable[[Sequence[Scored], Metric, int | None], Iterator[tuple[Any, Any]]]
    """From images, the metric and the positive class to each `preds` and `target`, in NumPy."""


def _for_classes(metric: Metric, scores: Any, labels: Any, positive: int | None) -> tuple[Any, Any]:
    """(B, classes, ...) probabilities and (B, ...) labels."""
    if type(metric).__name__.startswith("Binary") and positive is not None:
        return scores[:, positive], (labels == positive).astype(np.int64)
    return scores, labels


def _labels(images: Sequence[Scored], metric: Metric, positive: int | None) -> Iterator[tuple[Any, Any]]:
    scores, labels = np.stack([one.prediction.scores for one in images]), [one.truth.index for one in images]
    yield _for_classes(metric, scores, np.array(labels), positive)


def _anomalies(images: Sequence[Scored], metric: Metric, positive: int | None) -> Iterator[tuple[Any, Any]]:
    yield np.array([one.prediction.peak for one in images]), np.array([int(one.truth.is_bad) for one in images])


def _tags(images: Sequence[Scored], metric: Metric, positive: int | None) -> Iterator[tuple[Any, Any]]:
    present = np.stack([one.truth.present for one in images]).astype(np.int64)
    yield np.stack([one.prediction.scores for one in images]), present


def _values(images: Sequence[Scored], metric: Metric, positive: int | None) -> Iterator[tuple[Any, Any]]:
    """Without the images that lack a value."""
    pairs = np.array([(one.prediction.values, one.truth.values) for one in images])
    if len(pairs := pairs[~np.isnan(pairs).any((1, 2))]):
        predicted, truth = (pairs[..., 0] if pairs.shape[2] == 1 else pairs).swapaxes(0, 1)
        yield predicted, truth


def _instances(images: Sequence[Scored], metric: Metric, positive: int | None) -> Iterator[tuple[Any, Any]]:
    def named(objects: Any) -> dict[str, Any]:
        numbers = {name: column for name, column in objects.columns().items() if column.dtype != object}
        return numbers | {"boxes": objects.xyxy, "iscrowd": objects.ignored.astype(np.int64)}

    yield [named(one.prediction) for one in images], [named(one.truth) for one in images]


def _masks(images: Sequence[Scored], metric: Metric, positive: int | None) -> Iterator[tuple[Any, Any]]:
    """Image by image. Many of these metrics know no void, so an image with some is given as one row of the rest."""
    for _, prediction, mask, outputs in images:
        labels, by_index = mask.pixels().astype(np.int64), hasattr(metric, "input_format")
        predicted = prediction.pixels().astype(np.int64) if by_index else softmax(outputs["logits"], axis=0)
        if not (counted := labels != VOID).all():
            predicted, labels = predicted[..., None, counted], labels[None, counted]
        if labels.size:
            pair = predicted[None], labels[None]
            yield pair if by_index else _for_classes(metric, *pair, positive)


LABELS = MetricInputs({"task": "multiclass"}, _labels)
ANOMALIES = MetricInputs({"task": "binary"}, _anomalies)
TAGS = MetricInputs({"task": "multilabel"}, _tags)
VALUES = MetricInputs({}, _values)
INSTANCES = MetricInputs({}, _instances)
MASKS = MetricInputs({"task": "multiclass", "input_format": "index"}, _masks)


def _never() -> bool:
    return False


def _tensors(value: Any, device: torch.device) -> Any:
    if isinstance(value, list):
        return [{name: _tensors(column, device) for name, column in one.items()} for one in value]
    return torch.tensor(value, dtype=torch.float32 if value.dtype.kind == "f" else None, device=device)


@contextmanager
def _blaming(name: str) -> Iterator[None]:
    try:
        yield
    except (TypeError, ValueError, RuntimeError, ImportError, LookupError, AttributeError, ArithmeticError) as error:
        raise InputError(f"metrics.{name} does not work here: {' '.join(str(error).split())[:300]}") from error


class AddedMetrics(nn.Module):
    """Every rank feeds them the images of all ranks. Some would hang if they merged uneven shares themselves."""

    def __init__(self, makers: Mapping[str, Callable[..., Metric]], card: ModelCard) -> None:
        super().__init__()
        self.names, self.classes, self.positive = list(makers), card.classes, card.decoding.positive
        self.inputs, self.metrics = TASKS[card.task].metric_inputs, nn.ModuleList()
        known = dict.fromkeys(("num_classes", "num_labels", "num_outputs"), len(card.classes)) | {
            **self.inputs.arguments
        }
        for name, make in makers.items():
            with _blaming(name):
                wanted = signature(make).parameters.keys() - getattr(make, "keywords", ())
                metric = make(**{key: value for key, value in known.items() if key in wanted})
                if not isinstance(metric, Metric):
                    raise TypeError(f"{type(metric).__name__} is no torchmetrics.Metric")
                if (
                    type(metric).__name__.startswith("Binary")
                    and "multiclass" in known.values()
                    and self.positive is None
                ):
                    raise ValueError(f"a Binary… metric needs two classes, and there are {len(self.classes)}")
            for part in metric.modules():
                if isinstance(part, Metric):
                    part.distributed_available_fn = _never
            self.metrics.append(metric)
        self.is_on_trial, self.dropped = False, set[str]()
        """On trial, a failure is refused. Later it only ends that metric, since it must not cost the run."""

    def _for_each(self, work: Callable[[str, Any], None]) -> None:
        for name, metric in zip(self.names, self.metrics, strict=True):
            try:
                with _blaming(name):
                    if name not in self.dropped:
                        work(name, metric)
            except InputError as error:
                if self.is_on_trial:
                    raise
                self.dropped.add(name)
                say(f"{error}\nThe run goes on without it.")

    def update(self, images: Sequence[Scored]) -> None:
        parts = list(filter(None, ranks.gather(images) if self.names else ()))

        def feed(_: str, metric: Metric) -> None:
            for pair in (pair for part in parts for pair in self.inputs.calls(part, metric, self.positive)):
                metric.update(*(_tensors(side, metric.device) for side in pair))

        self._for_each(feed)

    def finish(self) -> dict[str, Tensor]:
        """Compute and reset."""
        values: dict[str, Tensor] = {}

        def compute(name: str, metric: Metric) -> None:
            if not (numbers := self._numbers(name, metric.compute(), metric)):
                raise ValueError("it gives a curve or a table, and only numbers can be logged")
            values.update(numbers)
            metric.reset()

        self._for_each(compute)
        return values

    def _numbers(self, name: str, value: Any, metric: Metric) -> dict[str, Tensor]:
        """A dict gives `NAME/KEY`, a number for each class `NAME/CLASS`, and a pair `NAME/0` and `NAME/1`."""
        if isinstance(value, int | float | np.number):
            value = torch.tensor(value, device=metric.device)
        classes = self.classes[getattr(metric, "include_background", True) is False :]
        if isinstance(value, Tensor) and value.shape == (len(classes),) and value.is_floating_point():
            value = dict(zip(classes, value, strict=True))
        elif isinstance(value, tuple) and len(value) == 2:
            value = dict(enumerate(value))
        if isinstance(value, Mapping):
            parts = (self._numbers(f"{name}/{part}", item, metric) for part, item in value.items())
            return {key: one for part in parts for key, one in part.items()}
        return {name: value.float()} if isinstance(value, Tensor) and value.ndim == 0 else {}
