"""What scorers find besides scores: examples of what went right and wrong, and what the mistakes cost."""

from collections import Counter
from collections.abc import Callable, Hashable, Iterable
from typing import NamedTuple, TypeVar

from cv_pipeline.images import Window

Item = TypeVar("Item")


class Example(NamedTuple):
    """An image, an object or a mask's region, and what became of it."""

    image: int
    kind: str
    """`right`, `missed`, or one of `box_errors.KINDS`."""
    label: int | None
    """None where the model finds something that no label is paired with."""
    prediction: int | None
    """None where it does not find what is labelled."""
    weight: float
    """The higher, the more telling among those of its kind: a prediction's score, or a label's pixels."""
    window: Window | None = None
    """None for a whole image, and for all of a mask's pixels with this label and prediction."""


class Cost(NamedTuple):
    """How much better a score would be without some of the mistakes. Costs overlap, so they do not add up."""

    cause: str
    """`class`, `pair`, `small`, `loose`, `outliers` or a kind of example."""
    score: str
    amount: float
    classes: tuple[int, ...] = ()
    size: float = 0
    """The side in pixels under which an object is `small`."""


def heaviest_first(examples: Iterable[Example]) -> list[Example]:
    return sorted(examples, key=lambda one: -one.weight)


def in_turns(items: Iterable[Item], key: Callable[[Item], Hashable]) -> list[Item]:
    """The first with each key, then the second with each, and so on."""
    turns: Counter[Hashable] = Counter()

    def turn(one: Item) -> int:
        turns[key(one)] += 1
        return turns[key(one)]

    return sorted(items, key=turn)
