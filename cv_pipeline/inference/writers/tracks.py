"""`tracks.csv`, with a row for each tracked object, and `track_counts.csv`, which counts them by class."""

import csv
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from cv_pipeline.console import say, table
from cv_pipeline.files import spreadsheet_text
from cv_pipeline.inference.card import ModelCard
from cv_pipeline.inference.sources.frames import Moment
from cv_pipeline.inference.writers import NamedResult, Writer
from cv_pipeline.inference.writers.table import open_table
from cv_pipeline.targets import Instances
from cv_pipeline.targets.fields import TRACK

_LEAST_FRAMES = 3
"""An object in fewer is most often a false alarm, and is not counted."""
_COLUMNS = ("track", "label", "counted", "frames", "score", "first_frame", "last_frame", "first_time", "last_time")


@dataclass
class _Sightings:
    first: Moment
    last: Moment
    frames: int = 0
    scores: dict[int, float] = field(default_factory=lambda: defaultdict(float))
    """Summed for each class that it was given."""


@contextmanager
def tracks_writer(folder: Path, card: ModelCard) -> Iterator[Writer]:
    """A few hundred bytes are held for each track of the video that is being read."""
    tracks: dict[tuple[str, int], _Sightings] = {}
    counts: Counter[tuple[str, str]] = Counter()

    def end_video() -> None:
        for (video, number), one in sorted(tracks.items()):
            label, is_counted = card.classes[max(one.scores, key=one.scores.__getitem__)], one.frames >= _LEAST_FRAMES
            counts[video, label] += is_counted
            facts = is_counted, one.frames, round(sum(one.scores.values()) / one.frames, 3)
            ends = one.first.frame, one.last.frame, one.first.time, one.last.time
            rows.writerow([spreadsheet_text(video), number, spreadsheet_text(label), *facts, *ends])
        tracks.clear()

    def write(result: NamedResult) -> None:
        found, moment = result.prediction, result.moment
        assert isinstance(found, Instances) and found.scores is not None and moment is not None
        if tracks and next(iter(tracks))[0] != result.name:
            end_video()
        for number, label, score in zip(found.fields[TRACK].values, found.labels, found.scores, strict=True):
            one = tracks.setdefault((result.name, int(number)), _Sightings(moment, moment))
            one.last, one.frames = moment, one.frames + 1
            one.scores[int(label)] += float(score)

    with open_table(folder / "tracks.csv") as file, open_table(folder / "track_counts.csv") as counts_file:
        (rows := csv.writer(file)).writerow(["video", *_COLUMNS])
        try:
            yield write
        finally:
            end_video()
            by_class = [[*map(spreadsheet_text, key), count] for key, count in sorted((+counts).items())]
            csv.writer(counts_file).writerows([["video", "label", "count"], *by_class])
            totals = Counter(label for _, label in counts.elements())
            if not totals:
                say(f"No object was tracked through {_LEAST_FRAMES} frames or more, so none is counted.")
            else:
                say(table([["tracked", "objects"], *([label, f"{count:,}"] for label, count in totals.most_common())]))
