"""Which images a model has seen, as fingerprints from which no picture or path can be recovered."""

import base64
import hashlib
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np

from cv_pipeline.data.formats.names import without_split_folders
from cv_pipeline.images import cosine_waves, sketches
from cv_pipeline.parallel import chunks
from cv_pipeline.records import SPLITS, Sample

_BYTES = 6
_FREQUENCIES = 7
_LEAST_AMOUNT = 0.5
_UNSURE_BITS = 6
"""Saving a picture again may turn the signs of its weakest frequencies, so a search tries them both ways."""


def _hashed(content: bytes) -> bytes:
    return hashlib.blake2s(content, digest_size=_BYTES).digest()


def _exact_prints(sample: Sample) -> list[bytes]:
    """Of its file and, unless it is blank, of its pixels."""
    sketch = base64.b64decode(sample.header.sketch)
    return [_hashed(sample.header.digest.encode()), *[_hashed(sketch)] * (len(set(sketch)) > 2)]


def _sign_codes(samples: Sequence[Sample]) -> Iterator[list[int]]:
    """The signs of each one's low DCT frequencies: as they are, and then as they might have been.

    A plain picture has none.
    """
    waves = cosine_waves(_FREQUENCIES + 1)[1:]
    for chunk in chunks(samples, 4096):
        amounts = (waves @ sketches(one.header for one in chunk) @ waves.T).reshape(len(chunk), -1)
        codes = ((amounts > 0) @ (1 << np.arange(amounts.shape[1])))[:, None]
        for bit in np.abs(amounts).argsort(1, kind="stable")[:, :_UNSURE_BITS].T:
            codes = np.hstack([codes, codes ^ (1 << bit)[:, None]])
        is_plain = np.median(np.abs(amounts), axis=1) < _LEAST_AMOUNT
        yield from ([] if plain else found for found, plain in zip(codes.tolist(), is_plain, strict=True))


def _perceptual_print(code: int) -> bytes:
    return _hashed(code.to_bytes(8))


@dataclass(frozen=True)
class History:
    """A model's, with its ancestors'."""

    prints: Mapping[str, frozenset[bytes]] = field(default_factory=dict)
    """For each split."""
    is_complete: bool = True
    names: Mapping[str, str] = field(default_factory=dict)
    """The split of each path, for a model without fingerprints whose images are gone. They are never stored."""

    @classmethod
    def of(cls, samples: Sequence[Sample]) -> Self:
        """A fingerprint that fits an unrelated picture too, as with a fixed camera, tells nothing and is left out."""
        codes = [found[:1] for found in _sign_codes(samples)]
        wanted, owners = set().union(*codes), dict[bytes | int, object]()

        def claim(key: bytes | int, owner: object) -> None:
            owners[key] = owner if owners.get(key, owner) == owner else None

        for one, found in zip(samples, _sign_codes(samples), strict=True):
            for print_ in _exact_prints(one):
                claim(print_, one.family)
            for code in wanted.intersection(found):
                claim(code, (one.family, one.split))
        prints = {split: set[bytes]() for split in SPLITS}
        for one, own in zip(samples, codes, strict=True):
            prints[str(one.split)].update(filter(owners.get, _exact_prints(one)))
            prints[str(one.split)].update(_perceptual_print(code) for code in own if owners[code])
        return cls({split: frozenset(found) for split, found in prints.items()})

    @property
    def is_known(self) -> bool:
        return bool(self.names or any(self.prints.values()))

    def joined(self, other: "History") -> "History":
        """Of two models that a third learns from."""
        prints = {split: frozenset().union(*(one.prints.get(split, ()) for one in (self, other))) for split in SPLITS}
        return History(prints, self.is_complete and other.is_complete, {**self.names, **other.names})

    def after(self, ancestor: "History") -> "History":
        """An ancestor's training images stay so for good, and its other images until they are used otherwise."""
        used = frozenset().union(*self.prints.values())
        inherited = {split: ancestor.prints.get(split, frozenset()) for split in SPLITS}
        inherited |= {split: inherited[split] - used for split in ("val", "test")}
        is_complete = ancestor.is_complete and not ancestor.names
        return History({split: self.prints[split] | inherited[split] for split in SPLITS}, is_complete)

    def splits_of(self, samples: Sequence[Sample]) -> list[set[str]]:
        """The splits in which the model had each sample, or a copy of it."""
        by_name = defaultdict(set)
        for name, split in self.names.items():
            by_name[without_split_folders(name)].add(split)
        found: dict[str, set[str]] = defaultdict(set)
        for one, codes in zip(samples, _sign_codes(samples), strict=True):
            prints = (*_exact_prints(one), *map(_perceptual_print, codes))
            found[one.picture] |= {split for split, known in self.prints.items() if not known.isdisjoint(prints)}
            if one.file in self.names:
                found[one.picture].add(self.names[one.file])
            elif by_name:
                found[one.picture] |= by_name[without_split_folders(one.file)]
        return [found[one.picture] for one in samples]

    def to_json(self) -> dict[str, Any]:
        """Sorted, so that their order says nothing."""
        prints = {split: base64.b64encode(b"".join(sorted(one))).decode() for split, one in self.prints.items()}
        return {**prints, "complete": self.is_complete}

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> Self:
        contents = {split: base64.b64decode(stored[split]) for split in SPLITS}
        prints = {
            split: frozenset(content[start : start + _BYTES] for start in range(0, len(content), _BYTES))
            for split, content in contents.items()
        }
        return cls(prints, stored["complete"])


def with_known_splits(samples: list[Sample], histories: Sequence[History]) -> tuple[list[Sample], int]:
    """Set each sample's `known_as`, and move it out of a held-out split if a model has used it. Gives how many moved.

    One that the model had in this very split stays, so that the data set that it was trained on scores as it did then.
    """
    if not histories:
        return samples, 0
    result, moved = [], 0
    for one, *had in zip(samples, *(history.splits_of(samples) for history in histories), strict=True):
        split = one.split
        if split in SPLITS:
            elsewhere = (other for splits in had if split not in splits for other in splits)
            split = min((split, *elsewhere), key=SPLITS.index)
        moved += split != one.split
        result.append(one._replace(split=split, known_as=min(set().union(*had), key=SPLITS.index, default=None)))
    return result, moved
