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
            record = {"image": result.name, **result.prediction.to_record(card.classes)}
            for key, plane in result.prediction.planes().items():
                record[key] = f"{key}s/{result.stem}.png"
                (folder / record[key]).parent.mkdir(parents=True, exist_ok=True)
                plane.save(folder / record[key], compress_level=3)
            file.write(json.dumps(record, ensure_ascii=False) + "\n")

        yield write
