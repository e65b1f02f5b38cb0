"""`predictions.jsonl`, and the masks that it names."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from cv_pipeline.inference.card import ModelCard
from cv_pipeline.inference.writers import NamedResult, Writer


@contextmanager
def lines_writer(folder: Path, card: ModelCard) -> Iterator[Writer]:
    with (folder / "predictions.jsonl").open("w", encoding="utf-8", errors="backslashreplace", buffering=1) as file:

        def write(result: NamedResult) -> None:
            record = result.place | card.decoding.verdict(result.defect_score)
            record |= result.prediction.to_record(card.classes)
            for key, plane in result.prediction.planes().items():
                record[key] = name = f"{key}s/{result.stem}{f'/{result.moment.frame:06}' if result.moment else ''}.png"
                (folder / name).parent.mkdir(parents=True, exist_ok=True)
                plane.save(folder / name, compress_level=3)
            file.write(json.dumps(record, ensure_ascii=False) + "\n")

        yield write
