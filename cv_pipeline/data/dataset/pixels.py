"""One scale and one background for all the images of a data set."""

from collections.abc import Sequence
from typing import Any

from cv_pipeline.data.options import DataOptions
from cv_pipeline.images import Header
from cv_pipeline.rendering import common_background, common_levels


def settle_rendering(headers: Sequence[Header], options: DataOptions) -> tuple[dict[str, Any], list[str]]:
    """Values for the options that were left open and that some image needs, with a note on each."""
    found: dict[str, Any] = {}
    notes = []
    if options.levels is None and (ranges := [header.levels for header in headers if header.levels]):
        low, high = found["levels"] = list(common_levels(ranges))
        notes.append(f"in {len(ranges):,} images of over 8 bits, {low:g} is black and {high:g} is white (data.levels)")
    if options.background is None and (tones := [header.tone for header in headers if header.tone]):
        found["background"] = common_background(tones)
        notes.append(f"the transparent parts of {len(tones):,} images are {found['background']} (data.background)")
    return found, notes
