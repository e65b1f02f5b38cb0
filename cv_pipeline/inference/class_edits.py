"""Renaming, merging and dropping a model's classes in its predictions."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import replace

import numpy as np

from cv_pipeline.errors import InputError, some
from cv_pipeline.images import UnreadableImage
from cv_pipeline.inference.predictor import Result, Streamer
from cv_pipeline.inference.sources.frames import Source
from cv_pipeline.targets import Anomaly, Label, Mask, Tags, Threshold, Values


class WithClassEdits:
    def __init__(self, model: Streamer, rename: Mapping[str, str], drop: Collection[str]) -> None:
        self.model, self.rename, self.drop, card = model, rename, drop, model.card
        if unknown := sorted({*rename, *drop} - set(card.classes)):
            raise InputError(f"The model has no class {some(unknown)}. Its classes are {some(card.classes, 30)}.")
        names = [None if name in drop else rename.get(name, name).strip() for name in card.classes]
        classes = [name for name in dict.fromkeys(names) if name is not None]
        if "" in classes or not classes:
            raise InputError("data.rename and data.drop must leave some classes, each with a name.")
        if card.kind is Anomaly and len(classes) < len(names):
            raise InputError("An anomaly model tells only good from anomaly, so neither can be dropped or merged.")
        if drop and card.kind in (Label, Mask):
            raise InputError("Each image or pixel needs a class, so none can be dropped. Merge it with data.rename.")
        if card.kind in (Tags, Values) and len(classes) < len(names) - len(drop):
            raise InputError(f"The outputs of a model for {card.task} cannot be merged. Give each a name of its own.")
        self.new_index = np.array([-1 if name is None else classes.index(name) for name in names])
        ids = {
            new: card.category_ids[old]
            for old, new in zip(card.classes, names, strict=True)
            if new and old in card.category_ids
        }
        # The verdict's threshold was chosen for all the classes.
        decoding = replace(card.decoding, fail_threshold=None) if drop else card.decoding
        self.card = replace(card, classes=classes, category_ids=ids, decoding=decoding)

    def at_threshold(self, threshold: Threshold) -> "WithClassEdits":
        return WithClassEdits(self.model.at_threshold(threshold), self.rename, self.drop)

    def stream(self, sources: Iterable[Source], *, with_pictures: bool = False) -> Iterator[Result | UnreadableImage]:
        for one in self.model.stream(sources, with_pictures=with_pictures):
            if isinstance(one, Result):
                one = one._replace(prediction=one.prediction.renumbered(self.new_index, len(self.card.classes)))
            yield one
