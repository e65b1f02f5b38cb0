"""File names that say where an image comes from: which original, which video, or which patient."""

import re
from collections.abc import Iterator, Sequence
from itertools import pairwise

from cv_pipeline.data.formats.names import stem, without_split_folders
from cv_pipeline.records import Sample

_ROBOFLOW = re.compile(r"(_(jpe?g|png|bmp|webp|tiff?))*\.rf\.[0-9a-f]{32}$")
_ALTERED = re.compile(
    r"^copy of "
    r"|(?<=[0-9a-z])([-_ ]+(aug|augmented|copy|[hv]?flip|flipped|mirrored|rotated)[-_ ]?\d{0,3})+$"
)
_FRAME = re.compile(r"(.*?(?:(?<![a-z])frame|[-_.](?:mp4|mov|avi|mkv|webm)))[-_ ]*\d+")
_PERSON = re.compile(r"(?<![a-z])(patient|subject|participant)[-_ ]?0*(\d+)")


def _sources(name: str) -> Iterator[tuple[str, ...]]:
    folder, own = without_split_folders(name).rpartition("/")[0], stem(name).casefold()
    original = _ALTERED.sub("", _ROBOFLOW.sub("", own))
    yield ("original", folder, original)
    if frame := _FRAME.match(original):
        # Frames that name no video may be numbered afresh in each split.
        yield ("video", folder if frame[1] != "frame" else name.rpartition("/")[0], frame[1])
    if person := _PERSON.search(name.casefold()):
        yield ("person", *person.groups())


def linked_by_name(samples: Sequence[Sample]) -> Iterator[tuple[int, int]]:
    """Pairs of samples' numbers that chain each source's images, in the samples' order."""
    members: dict[tuple[str, ...], list[int]] = {}
    for number, sample in enumerate(samples):
        for source in _sources(sample.name):
            members.setdefault(source, []).append(number)
    for (kind, *_, original), numbers in members.items():
        # One plain name in two splits is a counter that began again, and `cat_aug1` with no `cat` may be a counter too.
        plain = [stem(samples[number].name).casefold() == original for number in numbers]
        if (
            kind != "original"
            or sum(plain) == 1
            or (not any(plain) and _ROBOFLOW.search(stem(samples[numbers[0]].name)))
        ):
            yield from pairwise(numbers)
