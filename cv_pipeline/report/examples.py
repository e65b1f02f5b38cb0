"""Choosing the examples for each kind of error, and for each cell of the confusion matrix."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Set
from typing import NamedTuple

from cv_pipeline.report import wording
from cv_pipeline.report.galleries import Card, close_ups
from cv_pipeline.scoring.evaluation import Evaluation
from cv_pipeline.scoring.findings import Example, heaviest_first, in_turns
from cv_pipeline.targets import Mask

Cell = tuple[int | None, int | None]
"""A label and a prediction. None is nothing."""

_MOST_OF_A_KIND = _MOST_OF_A_CELL = 6
_FEW = 4
_MOST_IMAGES = 240
_MOST_CLOSE_UPS, _ENOUGH_CLOSE_UPS = 96, 48
"""Past the second, only cells with no example yet get one."""
_LEAST_PIXEL_SHARE = 0.005
_MOST_DECODED_PIXELS = 400e6
_CARD_MARKUP_BYTES = 700


class ErrorKind(NamedTuple):
    name: str
    meaning: str
    amount: int | None
    cards: list[Card]


class Group(NamedTuple):
    """The examples of one cell."""

    label: int | None
    prediction: int | None
    amount: int
    """Images, boxes or pixels."""
    cards: list[Card]


def _cell(example: Example) -> Cell:
    return example.label, example.prediction


def _varied(examples: list[Example]) -> list[Example]:
    """From the heaviest first. Images take turns, so that one crowded scene does not fill all the places."""
    return in_turns(examples, lambda one: one.image)


class Examples:
    def __init__(self, evaluation: Evaluation) -> None:
        self.evaluation, self.are_pixels = evaluation, evaluation.dataset.kind is Mask
        ranked = heaviest_first(evaluation.scores.examples())
        self.of_cell, self.of_kind = defaultdict[Cell, list[Example]](list), defaultdict[str, list[Example]](list)
        self.amounts: Counter[Cell] = Counter()
        for one in ranked:
            self.of_kind[one.kind].append(one)
            # A mask's objects are in no cell, but their pixels are.
            if not (self.are_pixels and one.window):
                self.of_cell[_cell(one)].append(one)
                self.amounts[_cell(one)] += int(one.weight) if self.are_pixels else 1
        self.cards: dict[Example, Card] = {}

    def _drawn(self, examples: Iterable[Example]) -> list[Example]:
        """As many from the start as can be drawn without decoding very much."""
        chosen, pixels = [], dict[int, int]()
        for one in examples:
            header = self.evaluation.samples[one.image].header
            pixels[one.image] = header.width * header.height * self.evaluation.dataset.kind.spatial
            if sum(pixels.values()) > _MOST_DECODED_PIXELS:
                del pixels[one.image]
            else:
                chosen.append(one)
        self.cards |= close_ups(self.evaluation, [one for one in chosen if one not in self.cards])
        return chosen

    def kinds(self) -> list[ErrorKind]:
        meanings = wording.MEANINGS.get(self.evaluation.dataset.kind, {})
        each = [one for kind in meanings for one in in_turns(_varied(self.of_kind[kind]), _cell)[:_MOST_OF_A_KIND]]
        drawn = self._drawn(in_turns(each, lambda one: one.kind))
        return [
            ErrorKind(
                kind,
                meaning,
                None if self.are_pixels else len(self.of_kind[kind]),
                [self.cards[one] for one in drawn if one.kind == kind],
            )
            for kind, meaning in meanings.items()
        ]

    def _by_need(self, in_matrix: Set[int | None]) -> list[Example]:
        """First one for each class and each cell in view, then a few for the mistakes in view, then all in turns."""
        rows, columns = Counter[int | None](), Counter[int | None]()
        for (label, prediction), amount in self.amounts.items():
            rows[label] += amount
            columns[prediction] += amount
        shares = {cell: amount / min(rows[cell[0]], columns[cell[1]]) for cell, amount in self.amounts.items()}
        cells = [cell for cell in shares if not self.are_pixels or shares[cell] >= _LEAST_PIXEL_SHARE]
        cells.sort(key=lambda cell: -shares[cell] if self.are_pixels else -self.amounts[cell] * (cell[0] != cell[1]))
        largest, needs = {cell[0]: cell for cell in reversed(cells)}, dict[Example, int]()
        is_spatial = self.evaluation.dataset.kind.spatial
        for cell in cells:
            in_view = all(side in in_matrix for side in cell)
            for turn, one in enumerate(_varied(self.of_cell[cell])[:_MOST_OF_A_CELL]):
                is_first = not turn and (in_view or largest[cell[0]] == cell)
                is_few = in_view and cell[0] != cell[1] and turn < _FEW and not is_spatial
                needs[one] = -2 - in_view if is_first else -1 if is_few else turn
        most = min(max(len(cells), _ENOUGH_CLOSE_UPS), _MOST_CLOSE_UPS) if is_spatial else _MOST_IMAGES
        return sorted(needs, key=needs.__getitem__)[:most]

    def groups(self, in_matrix: Set[int | None], most_bytes: int) -> dict[Cell, Group]:
        """Mistakes first, the commonest before the others."""
        groups: dict[Cell, Group] = {}
        for one in self._drawn(self._by_need(in_matrix)):
            card = self.cards[one]
            most_bytes -= _CARD_MARKUP_BYTES + len(card.pictures[0].url) + 3 * len(ascii(card[1:]))
            if most_bytes < 0:
                break
            groups.setdefault(_cell(one), Group(*_cell(one), self.amounts[_cell(one)], [])).cards.append(card)
        return dict(sorted(groups.items(), key=lambda pair: (pair[0][0] == pair[0][1], -pair[1].amount)))
