"""The images that `select` chose: a table, a contact sheet, and copies for a labelling tool."""

import shutil
import textwrap
from collections.abc import Sequence
from pathlib import Path

from cv_pipeline.data.formats.names import TO_LABEL
from cv_pipeline.files import spreadsheet_text, write_csv
from cv_pipeline.parallel import chunks, parallel_map
from cv_pipeline.records import Sample
from cv_pipeline.report.pictures import SMALL, Photo
from cv_pipeline.report.sheets import contact_sheet

_ON_A_SHEET, _LETTERS_A_LINE = 48, 34


def write_to_label(chosen: Sequence[tuple[Sample, str, float | None]], root: Path, folder: Path) -> None:
    """Each comes with its reason, and how unsure the model was."""
    rows = (
        [spreadsheet_text(one.name), reason, "" if doubt is None else round(doubt, 4)] for one, reason, doubt in chosen
    )
    write_csv(folder / "to_label.csv", [["image", "reason", "uncertainty"], *rows])
    for sample, *_ in chosen:
        (copy := folder / TO_LABEL / sample.name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(root / sample.name, copy)
    for number, page in enumerate(chunks(chosen, _ON_A_SHEET), 1):
        pictures = parallel_map(lambda one: Photo.of(root, one[0], SMALL).view(SMALL - 16), page)
        captions = (
            [one.name[-_LETTERS_A_LINE:], *textwrap.wrap(reason, _LETTERS_A_LINE, max_lines=3)]
            for one, reason, _ in page
        )
        sheet = contact_sheet(list(zip(pictures, captions, strict=True)))
        sheet.save(folder / f"to_label{f'-{number}' * (number > 1)}.jpg", quality=85)
