"""A data set's problems by kind, each with what to do about it."""

from collections import defaultdict
from typing import NamedTuple

from cv_pipeline.records import Dataset, Problem

REMEDIES = {
    "unexplained": "These stop a run. Follow the detail, or add data.strict=false to go on without them.",
    "unreadable": "They are left out. Copy or export them again, or delete them with their labels.",
    "orphan_label": "These labels are not used. Put the images back, or correct the names in the label files.",
    "missing_label": (
        "Label these images. If some should not be used, list them in a file and give it as data.exclude=."
    ),
    "conflicting_labels": (
        "One picture has two labels. Keep the right one, and delete the other copy or list it in data.exclude=."
    ),
    "size_mismatch": (
        "Check in inspect's pictures that the labels lie on their objects. If not, export them again from these very "
        "images."
    ),
    "empty_box": "These are mostly stray clicks. Delete them, or draw them again where an object was meant.",
    "box_out_of_range": (
        "A few pixels do no harm. More suggest that the image was resized after labelling, or that the numbers are in"
        " another order."
    ),
    "bad_shape": "Draw these again. Until then, each detail says what becomes of the object.",
    "unknown_mask_value": (
        "Those pixels are neither learnt nor scored. Name the value in data.classes=, or list it in data.void=."
    ),
    "duplicate": (
        "A held-out copy of a training image makes the scores too good. Delete one of each pair, or list it in "
        "data.exclude=."
    ),
    "near_duplicate": (
        "These are resized or re-encoded copies, and make the scores too good. Delete one of each pair, or list it in"
        " data.exclude=."
    ),
    "split_group": "Move each group into one split, or the scores will be too good.",
    "similar_classes": "If they are one class, merge them with data.rename={old:new}.",
    "rare_class": (
        "A model learns little from so few. Add images, merge the class with data.rename=, or leave it out with "
        "data.drop=."
    ),
    "unlabelled_split": "Add its labels, or name their file, as in data.test.labels=. Otherwise nothing needs doing.",
    "unlisted": "Add them to a list in ImageSets/Main if they should be used.",
    "unused_shape": "This task has no use for them. Draw them as its other labels are drawn, or choose another task.",
    "unused_column": "If it holds labels, name it in data.columns.label=.",
    "unused_file": "If they are labels, name them with data.labels=.",
    "unknown_image": "Correct or remove these lines of the data.exclude file.",
}
"""The gravest first."""


class ProblemKind(NamedTuple):
    name: str
    remedy: str
    problems: list[Problem]


def by_kind(dataset: Dataset) -> list[ProblemKind]:
    found = defaultdict[str, list[Problem]](list)
    for problem in dataset.problems:
        found[problem.kind].append(problem)
    # A user's own reader may bring further kinds.
    return [ProblemKind(kind, REMEDIES.get(kind, ""), found[kind]) for kind in REMEDIES | found if kind in found]
