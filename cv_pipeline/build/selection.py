"""`select=N`: the images most worth labelling. Only a shortlist is encoded, so the time grows linearly with them."""

from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import numpy as np

from cv_pipeline.arrays import Floats
from cv_pipeline.build.choosing.costs import plain_transformer
from cv_pipeline.build.dataset import cache_dir_of
from cv_pipeline.config.section import AUTO
from cv_pipeline.config.sections import Config
from cv_pipeline.console import counted, say
from cv_pipeline.data.dataset.checks import read_headers
from cv_pipeline.data.dataset.duplicates import with_pictures
from cv_pipeline.data.dataset.history import History
from cv_pipeline.data.dataset.relatives import with_families
from cv_pipeline.data.loading.pack import open_pack
from cv_pipeline.images import Header, sketches
from cv_pipeline.inference.doubts import Doubt
from cv_pipeline.inference.sources.frames import ImageFile
from cv_pipeline.ops.diversity import representatives
from cv_pipeline.parallel import chunks
from cv_pipeline.records import Sample
from cv_pipeline.rendering import Rendering
from cv_pipeline.resizing import Resize
from cv_pipeline.targets import Label

ENCODER, INPUT = "vit_small_patch14_dinov2.lvd142m", Resize("stretch", 112, 112)
DOUBTFUL_FOR_EACH = 3
"""How many of the most doubtful images are clustered for each one that is wanted."""
_SAMPLED_FOR_EACH, _LEAST_SAMPLED = 10, 2000
_MOST_WIDENINGS = 4


class Chosen(NamedTuple):
    sample: Sample
    reason: str
    doubt: float | None


def _unknown(
    files: Sequence[ImageFile], histories: Sequence[History], rendering: Rendering, cache_dir: Path
) -> Iterator[Sample]:
    """In turn, those that can be read and that are not labelled already."""
    for chunk in chunks(files, 1024):
        headers = read_headers([file.path for file in chunk], rendering, cache_dir)
        pairs = list(zip(chunk, headers, strict=True))
        for file, header in pairs:
            if not isinstance(header, Header):
                say(f"Skipped {file.name}: {header}")
        samples = [
            Sample(file.name, header, Label(0), None, header.digest, rendering=rendering)
            for file, header in pairs
            if isinstance(header, Header)
        ]
        known = [history.splits_of(samples) for history in histories]
        yield from (one for one, *splits in zip(samples, *known, strict=True) if not any(splits))


def _shortlist(candidates: Iterator[Sample], count: int, root: Path, cache_dir: Path) -> list[Sample]:
    """The first of each family of copies and relatives. It looks further where those leave too few."""
    seen: list[Sample] = []
    families: dict[str, Sample] = {}
    for widening in range(_MOST_WIDENINGS):
        if 2 * len(families) >= count or not (more := list(islice(candidates, count * 3**widening))):
            break
        seen += more
        related, _ = with_families(with_pictures(seen, root, cache_dir), root, cache_dir, may_be_drawn=True)
        families = {}
        for one in related:
            families.setdefault(one.piece or one.family, one)
    return list(families.values())[:count]


def _features(config: Config, samples: list[Sample], root: Path) -> tuple[list[Sample], Floats]:
    model, cache_dir = config.model, cache_dir_of(config)
    if model.pretrained is False:
        return samples, sketches(one.header for one in samples).reshape(len(samples), -1).astype(np.float64)
    from cv_pipeline.build.choosing.probes import pretrained_features

    name, pack = (
        ENCODER if model.encoder == AUTO else model.encoder,
        open_pack(root, samples, INPUT, cache_dir, exact=False),
    )
    transformer = plain_transformer(name)
    for problem in pack.problems:
        say(f"Skipped {problem.file}: {problem.detail}")
    return pack.samples, pretrained_features(
        pack, name, transformer.patch if transformer else None, model.weights, cache_dir
    )


def select(
    config: Config,
    files: Sequence[ImageFile],
    doubts: dict[str, Doubt],
    histories: Sequence[History],
    rendering: Rendering,
) -> list[Chosen]:
    """`doubts` are by the files' names. Without any, the choice is of typical images of all kinds."""
    assert config.select is not None
    root, cache_dir = files[0].folder, cache_dir_of(config)
    if doubts:
        ranked = sorted((file for file in files if file.name in doubts), key=lambda file: -doubts[file.name].amount)
        count = DOUBTFUL_FOR_EACH * config.select
    else:
        ranked = [files[index] for index in np.random.default_rng(config.seed).permutation(len(files))]
        count = max(_LEAST_SAMPLED, _SAMPLED_FOR_EACH * config.select)
    if not (samples := _shortlist(_unknown(ranked, histories, rendering, cache_dir), count, root, cache_dir)):
        return []
    samples, features = _features(config, samples, root)
    merits = np.array([doubts[one.name].amount for one in samples]) if doubts else None
    chosen = []
    for row, size in zip(*representatives(features, config.select, merits, config.seed), strict=True):
        doubt, others = doubts.get(samples[row].name), int(size) - 1
        like = f"stands for {counted(others, 'similar image')}" if others else "unlike the others"
        reason = f"{doubt.reason}; {like}" if doubt else like
        chosen.append(Chosen(samples[row], reason, doubt.amount if doubt else None))
    return chosen
