"""A prediction drawn against its truth, so that right, false and missed each look different."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial, singledispatch
from typing import Any, ClassVar, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw

from cv_pipeline.drawing import (
    GREEN,
    GREY,
    RED,
    Colour,
    Figure,
    Outline,
    class_text,
    draw_outlines,
    line_width,
    outline_region,
)
from cv_pipeline.images import Pixels, Window
from cv_pipeline.ops.components import Components
from cv_pipeline.scoring.box_errors import KINDS, sort_errors
from cv_pipeline.scoring.findings import Example
from cv_pipeline.scoring.matching import match
from cv_pipeline.scoring.similarity import Pairs, finest, matched_points
from cv_pipeline.targets import VOID, Anomaly, Instances, Mask, Target
from cv_pipeline.targets.anomaly import FOUND_COLOUR, LABELLED_COLOUR

RIGHT, FALSE, MISSED, MISNAMED = GREEN, RED, (255, 205, 30), (160, 120, 255)
_MOST_REACH = 160
_REMARKS = {"poor_localisation": "misplaced", "duplicate": "duplicate", "background": "false"}


class Rules(NamedTuple):
    """What a prediction is judged by."""

    classes: Sequence[str]
    iou: float
    background: int | None
    sigmas: Sequence[float] = ()


class Key(NamedTuple):
    """An entry of a legend."""

    colour: Colour
    meaning: str
    style: str = "solid"
    """A `solid` or `dashed` outline, or `filled`."""


class Outcome:
    """Of a whole image, whose outcome is left to the caption."""

    beside: ClassVar[tuple[str, ...]] = ()
    """The sides that need pictures of their own beside this one."""
    caption: ClassVar[str] = ""

    def locate(self, example: Example) -> Window | None:
        return example.window

    def draw(self, picture: Image.Image, window: Window, focus: Example | None = None) -> None:
        """Onto a picture of that `window` of the original, with what a caption is about marked."""

    @property
    def legend(self) -> list[Key]:
        return []


def _in_picture(picture: Image.Image, window: Window, points: Any) -> Any:
    scale = np.divide(picture.size, np.subtract(window[2:], window[:2]))
    return (points - window[:2]) * scale


def _spotlight(picture: Image.Image, box: Sequence[float]) -> None:
    """Dims all but the box, and rings it in white."""
    width = line_width(picture)
    ring = (np.add(box, np.array([-1, -1, 1, 1]) * 4 * width)).tolist()
    shade = Image.new("L", picture.size, 70)
    ImageDraw.Draw(shade).rounded_rectangle(ring, 4 * width, fill=0)
    picture.paste((0, 0, 0), mask=shade)
    ImageDraw.Draw(picture).rounded_rectangle(ring, 4 * width, outline="white", width=max(1, width // 2))


@dataclass(frozen=True)
class _BoxOutcome(Outcome):
    prediction: Instances
    truth: Instances
    rules: Rules

    @cached_property
    def _outlines(self) -> list[Outline]:
        """Mistakes first, in the original's pixels."""
        found, truth, iou = self.prediction, self.truth, self.rules.iou
        pairs = Pairs.of(found, truth, partial(finest, sigmas=self.rules.sigmas), iou)
        matches = match([(found, truth)], [pairs], [iou])
        errors, outlines = sort_errors(matches, np.ones(len(found), bool), iou), []

        def predicted(row: int, colour: Colour, texts: Sequence[str] = ()) -> Outline:
            figure, nearest = found.figure(row), matches.pairs.truth[matches.pairs.found == row][:1]
            if figure.points and len(nearest):
                ours, theirs = matched_points(found[[row]], truth[nearest])
                ties = np.stack([ours[0], theirs.values[0, :, :2]], 1)[theirs.values[0, :, 2] > 0]
                figure = figure._replace(ties=list(ties[np.isfinite(ties).all((1, 2))]))
            return Outline(found.xyxy[row], colour, texts, figure=figure)

        def labelled(row: int, colour: Colour, texts: Sequence[str] = ()) -> Outline:
            return Outline(truth.xyxy[row], colour, texts, dashed=True, figure=Figure(truth.figure(row).paths))

        def name(label: int) -> str:
            return class_text(self.rules.classes[label])

        for box, kind, label in zip(errors.wrong, errors.kinds, errors.taken_for, strict=True):
            said, remark = name(found.labels[box]), f"not {name(label)}" if label >= 0 else _REMARKS[KINDS[kind]]
            texts = [f"{said} {matches.scores[box]:.2f}, {remark}", f"{said}, {remark}"]
            outlines.append(predicted(box, MISNAMED if label >= 0 else FALSE, texts))
        for box in errors.missed:
            texts = [f"{name(truth.labels[box])}, missed"]
            outlines.append(labelled(box, MISSED, texts))
        outlines += [predicted(box, RIGHT) for box in errors.hits]
        return outlines + [labelled(box, GREY) for box in np.flatnonzero(matches.truth.ignored).tolist()]

    def draw(self, picture: Image.Image, window: Window, focus: Example | None = None) -> None:
        outlines = self._outlines
        if focus and focus.window:
            _spotlight(picture, _in_picture(picture, window, np.reshape(focus.window, (2, 2))).ravel())
            # The caption names it. Other false boxes would bury it, and their tags be taken for its own.
            outlines = [
                one._replace(texts=())
                for one in outlines
                if one.colour not in (FALSE, MISNAMED) or np.abs(one.box - focus.window).max() < 1
            ]
        draw_outlines(picture, [one.moved(partial(_in_picture, picture, window)) for one in outlines])

    @property
    def legend(self) -> list[Key]:
        keys = [Key(RIGHT, "right"), Key(FALSE, "false, misplaced or duplicate"), Key(MISNAMED, "wrong class")]
        ties = [Key((255, 255, 255), "a line leads to the labelled point", "filled")] * (
            "keypoints" in self.truth.fields
        )
        return [*keys, Key(MISSED, "missed label", "dashed"), Key(GREY, "not scored", "dashed"), *ties]


def _fitted(pixels: Pixels, picture: Image.Image) -> Pixels:
    return np.asarray(Image.fromarray(pixels).resize(picture.size, Image.Resampling.NEAREST))


@dataclass(frozen=True)
class _MaskOutcome(Outcome):
    predicted: Pixels
    labelled: Pixels
    rules: Rules

    # One picture cannot show two masks' classes.
    beside = ("labelled", "predicted")
    caption = "wrong"

    def _pixels_of(self, example: Example, window: Window | None = None) -> NDArray[np.bool_]:
        """A side with no class stands for any other than that of the other side."""
        x0, y0, x1, y1 = window or (0, 0, *self.labelled.shape[::-1])
        labelled, predicted = self.labelled[y0:y1, x0:x1], self.predicted[y0:y1, x0:x1]
        if example.label is None:
            return np.asarray((predicted == example.prediction) & (labelled != predicted) & (labelled != VOID))
        is_said = predicted != labelled if example.prediction is None else predicted == example.prediction
        doubted = (labelled == example.label) & is_said
        # A probe may doubt a label that the model has learnt by heart.
        return np.asarray(doubted if doubted.any() else labelled == example.label)

    def locate(self, example: Example) -> Window | None:
        if example.window:
            return example.window
        regions = Components.of(self._pixels_of(example).view(np.uint8))
        return regions.window(int((regions.areas * regions.labels).argmax())) if regions.labels.any() else None

    def _colour(self, label: int | None, prediction: int | None) -> Colour:
        if label == prediction:
            return RIGHT
        nothing = (None, self.rules.background)
        return MISSED if prediction in nothing else FALSE if label in nothing else MISNAMED

    def draw(self, picture: Image.Image, window: Window, focus: Example | None = None) -> None:
        if focus:
            marked = Image.fromarray(self._pixels_of(focus, focus.window or window).view(np.uint8) * 255)
            x, y = (focus.window or window)[:2]
            part = marked.crop((window[0] - x, window[1] - y, window[2] - x, window[3] - y))
            colour = self._colour(focus.label, focus.prediction)
            region = part.resize(picture.size, Image.Resampling.NEAREST)
            picture.paste(colour, mask=region.point(lambda level: level // 5))
            outline_region(picture, np.asarray(region) > 0, colour)
            return
        x0, y0, x1, y1 = window
        labelled, predicted = (_fitted(one[y0:y1, x0:x1], picture) for one in (self.labelled, self.predicted))
        background = -1 if self.rules.background is None else self.rules.background
        cases = [labelled == VOID, labelled == predicted, predicted == background, labelled == background]
        layer = Image.fromarray(np.select(cases, [0, 1, 2, 3], 4).astype(np.uint8))
        layer.putpalette([0, 0, 0, 200, 0, 0, 0, 50, *MISSED, 200, *FALSE, 200, *MISNAMED, 200], "RGBA")
        colours = layer.convert("RGBA")
        picture.paste(picture.convert("L"))
        picture.paste(colours, mask=colours)

    @property
    def legend(self) -> list[Key]:
        against_background = [Key(MISSED, "taken for background"), Key(FALSE, "background taken for an object")]
        keys = [*against_background * (self.rules.background is not None), Key(MISNAMED, "wrong class")]
        return [key._replace(style="filled") for key in (*keys, Key((0, 0, 0), "not scored"))]


@dataclass(frozen=True)
class _HeatOutcome(Outcome):
    prediction: Anomaly
    truth: Anomaly

    beside = ("labelled",)
    caption = "heat map"

    def locate(self, example: Example) -> Window | None:
        """Round a labelled defect or else the hottest place, with enough of the part to know it by."""
        size, levels = np.array(self.truth.size), self.prediction.odds
        if self.truth.checksum is not None:
            levels = (self.truth.pixels() == 1).view(np.uint8)
        if levels is None:
            return None
        centre = (np.array(np.unravel_index(levels.argmax(), levels.shape)) + 0.5)[::-1] / levels.shape[::-1] * size
        reach = min(size.max() / 4, _MOST_REACH)
        return tuple(np.concatenate([centre - reach, centre + reach]).clip(0, np.tile(size, 2)).astype(int).tolist())

    def draw(self, picture: Image.Image, window: Window, focus: Example | None = None) -> None:
        x0, y0, x1, y1 = window
        odds = None if self.prediction.odds is None or focus else np.asarray(self.prediction.heat().crop(window))
        replace(Anomaly.of(self.prediction.pixels()[y0:y1, x0:x1]), odds=odds, peak=0.0).draw(picture, ())
        outline_region(picture, self.truth.pixels()[y0:y1, x0:x1] == 1, LABELLED_COLOUR)

    @property
    def legend(self) -> list[Key]:
        return [Key(LABELLED_COLOUR, "labelled"), Key(FOUND_COLOUR, "over the threshold")]


@singledispatch
def outcome_of(prediction: Target, truth: Any, rules: Rules) -> Outcome:
    """`prediction` is what reaches the thresholds."""
    return Outcome()


@outcome_of.register
def _(prediction: Instances, truth: Any, rules: Rules) -> Outcome:
    return _BoxOutcome(prediction, truth, rules)


@outcome_of.register
def _(prediction: Mask, truth: Any, rules: Rules) -> Outcome:
    return _MaskOutcome(prediction.pixels(), truth.pixels(), rules)


@outcome_of.register
def _(prediction: Anomaly, truth: Any, rules: Rules) -> Outcome:
    return _HeatOutcome(prediction, truth)
