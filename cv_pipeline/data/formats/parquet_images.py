"""Parquet files that hold their images, as the Hugging Face Hub stores them. They are unpacked into the cache once."""

import json
import re
import shutil
from pathlib import Path

from cv_pipeline.data.cache import cached, fingerprint
from cv_pipeline.data.formats.common import reading_as
from cv_pipeline.data.formats.names import split_in_words, stem, suffix
from cv_pipeline.data.formats.record_tables import parquet_records
from cv_pipeline.data.formats.tree import NAME_FILES, Tree
from cv_pipeline.errors import InputError, some
from cv_pipeline.images import IMAGE_SUFFIXES

_MASK_COLUMN = re.compile(r"mask|label|annotation|seg|^gt$", re.IGNORECASE)
_NAME_COLUMNS = ("image", "filename", "file", "path", "file_path", "image_path", "file_name")


def _image_columns(path: Path) -> tuple[list[str], int]:
    """With the number of rows. The photos' column comes first."""
    from pyarrow import parquet, types

    with reading_as("Parquet", path), parquet.ParquetFile(path) as file:
        columns = [
            one.name
            for one in file.schema_arrow
            if (types.is_struct(one.type) and one.type.get_field_index("bytes") >= 0)
            or (one.type in ("binary", "large_binary") and re.search("image|img|mask", one.name, re.IGNORECASE))
        ]
        return sorted(
            columns, key=lambda name: (bool(_MASK_COLUMN.search(name)), name != "image")
        ), file.metadata.num_rows


def _write(cell: object, path: Path) -> Path | None:
    """`path` lacks its extension. An image is read by its content, so any extension will do."""
    content, written = (cell["bytes"], cell.get("path") or "") if isinstance(cell, dict) else (cell, "")
    if not isinstance(content, bytes):
        return None
    ending = suffix(written) if suffix(written) in IMAGE_SUFFIXES else ".png" if content[1:4] == b"PNG" else ".jpg"
    path.parent.mkdir(parents=True, exist_ok=True)
    (path := path.with_name(path.name + ending)).write_bytes(content)
    return path


def _unpack(tree: Tree, name: str, columns: list[str], number: int, folder: Path) -> None:
    home = folder / (split_in_words(stem(name)) or tree.split_of(name) or "all")
    mask = next(filter(_MASK_COLUMN.search, columns[1:]), None)
    home.mkdir(parents=True, exist_ok=True)
    with (home / "metadata.jsonl").open("a", encoding="utf-8") as metadata:
        for row, record in enumerate(parquet_records(tree.root / name)):
            key = f"{number:05}-{row:07}"
            if (image := _write(record[columns[0]], home / "images" / key)) is None:
                raise InputError(f"{tree.root / name}, row {row + 1} holds no image. Save it with the images embedded.")
            if mask:
                _write(record[mask], home / "masks" / key)
            labels = {key: value for key, value in record.items() if key not in (*columns, *_NAME_COLUMNS)}
            metadata.write(json.dumps({"file_name": f"images/{image.name}", **labels}, default=str) + "\n")


def unpacked(tree: Tree, cache_dir: Path) -> Path | None:
    """The folder with the images and a `metadata.jsonl` for each split. None if the images are not in Parquet files."""
    found = {name: _image_columns(tree.root / name) for name in tree.with_suffix(".parquet")}
    files = {name: columns for name, (columns, _) in found.items() if columns}
    if sum(found[name][1] for name in files) <= len(tree.images):
        return None
    homes = {name.rpartition("/")[0] for name in files if split_in_words(stem(name)) and not tree.split_of(name)}
    if len(homes) > 1:
        raise InputError(f"{tree.root} holds several data sets ({some(sorted(homes))}). Give one of them as data.root.")
    beside = tree.named(*NAME_FILES)

    def unpack(folder: Path) -> None:
        for number, (name, columns) in enumerate(files.items()):
            _unpack(tree, name, columns, number, folder)
        for name in beside[:1]:
            shutil.copyfile(tree.root / name, folder / name.rpartition("/")[2])

    key = fingerprint(tree.root / name for name in (*files, *beside))
    return cached(cache_dir, "parquet", key, unpack, sum((tree.root / name).stat().st_size for name in files))
