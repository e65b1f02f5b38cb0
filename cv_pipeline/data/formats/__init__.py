"""One reader a format. Each says which tasks a folder's files allow, and turns them into a `Reading`."""

from contextlib import suppress
from typing import Protocol

from cv_pipeline.catalogue import TASKS
from cv_pipeline.data.formats import (
    coco,
    cvat,
    deeplabcut,
    dota,
    folders,
    inspection,
    label_studio,
    labelme,
    lists,
    masks,
    open_images,
    panoptic,
    table,
    voc,
    wider_face,
    yolo,
)
from cv_pipeline.data.formats.leftovers import label_like, unread_images
from cv_pipeline.data.formats.objects import RICHER_TASKS
from cv_pipeline.data.formats.rivals import agree
from cv_pipeline.data.formats.tree import Tree
from cv_pipeline.data.options import DataOptions
from cv_pipeline.errors import InputError
from cv_pipeline.records import Reading


class Format(Protocol):
    def tasks(self, tree: Tree, options: DataOptions) -> list[str]:
        """The tasks that this format's files in the tree allow; none if there are no such files.

        It hands those files to `tree.claim`, so that they count as explained also when another task is read.
        """

    def read(self, tree: Tree, task: str, options: DataOptions) -> Reading: ...


FORMATS: dict[str, Format] = {
    "coco": coco,
    "panoptic": panoptic,
    "cvat": cvat,
    "voc": voc,
    "yolo": yolo,
    "dota": dota,
    "wider_face": wider_face,
    "labelme": labelme,
    "label_studio": label_studio,
    "deeplabcut": deeplabcut,
    "masks": masks,
    "open_images": open_images,
    "table": table,
    "lists": lists,
    "folders": folders,
    "inspection": inspection,
}

_DEFECT_TASKS = ("segmentation", "detection", "classification", "multilabel")


def _no_labels(tree: Tree, format_name: str | None, options: DataOptions) -> InputError:
    hint = masks.why_not(tree) or table.why_not(tree, options) or folders.why_not(tree)
    if not hint:
        leftover, other = next(label_like(tree), None), next(iter(tree.with_suffix(".json", ".xml")), None)
        hint = f"{other} is in no format that is read here. " if other else ""
        hint = f"{leftover.file} looks like {leftover.looks_like}, in a form that is not read. " if leftover else hint
        hint += (
            f"The formats are {', '.join(FORMATS)}. If the labels lie elsewhere, give data.images= and data.labels=."
            " If all the images are of good parts, add task=anomaly."
        )
    kind = f"{format_name} " if format_name else ""
    return InputError(f"No {kind}labels found for the {len(tree.images):,} images under {tree.root}. {hint}")


def recognise(tree: Tree, task: str | None, format_name: str | None, options: DataOptions) -> tuple[str, list[str]]:
    """A folder's task and the formats that offer it, where the user may have named either."""
    if format_name is not None and format_name not in FORMATS:
        raise InputError(f"data.format={format_name} is unknown. Choose one of: {', '.join(FORMATS)}.")
    if not tree.images:
        unread = unread_images(tree)
        remedy = "Give the folder that holds them as data.root."
        remedy = (
            f"Those such as {unread[0]} are of a kind that is not read. Convert them to PNG or TIFF."
            if unread
            else remedy
        )
        raise InputError(f"No images found under {tree.root}. {remedy}")

    def offers(names: list[str]) -> list[tuple[str, str]]:
        return [(offered, name) for name in names for offered in FORMATS[name].tasks(tree, options)]

    if task == "anomaly":
        # Any labels of defects say which images are bad, but folders that say so come first.
        others = offers([format_name] if format_name else list(FORMATS))
        others = [] if inspection.names_good_folder(tree, options) and not format_name else others
        if source := next(
            (one for one in _DEFECT_TASKS for found in others if found[0] == one and found[1] != "folders"), None
        ):
            return source, [name for offered, name in others if offered == source and name != "folders"]
        return task, ["inspection"]
    if format_name:
        found = offers([format_name])
    else:
        found = offers([name for name in FORMATS if name != "folders"])
        spatial = [one for one in found if TASKS[one[0]].kind.spatial]
        if spatial and (task is None or TASKS[task].kind.spatial):
            # Beside boxes or masks, a table of whole images is more likely a list of them.
            found = spatial
        # Any images in folders look like class folders, so other labels come first. Such a table is their rival.
        if (task == "classification" or not spatial) and not (
            folders.holds_other_layout(tree, options) or masks.why_not(tree) or folders.why_not(tree)
        ):
            found += offers(["folders"])
    if not found:
        raise _no_labels(tree, format_name, options)

    tasks = sorted({offered for offered, _ in found}, key=lambda offered: (offered in RICHER_TASKS, offered))
    choices = " or ".join(f"task={offered}" for offered in tasks)
    numbers = {("classification", "table"), ("regression", "table")} <= set(found)
    if task is None and numbers and ("classification", "folders") in found:
        # Numbers that repeat the class folders are class ids.
        with suppress(InputError):
            if agree(*(reader.read(tree, "classification", options) for reader in (table, folders))):
                task = "classification"
    if task is None and len(plain := [one for one in tasks if one not in RICHER_TASKS]) == 1:
        task, tree.richer_tasks = plain[0], [one for one in tasks if one in RICHER_TASKS]
    if task is None and len(tasks) > 1:
        reason = ", since whole numbers may be class ids or amounts" if numbers else ""
        raise InputError(f"The labels under {tree.root} allow several tasks{reason}. Add {choices}.")
    task = task or tasks[0]
    names = [name for offered, name in found if offered == task]
    if not names:
        raise InputError(
            f"{'data.crops=true needs boxes, and' if options.crops else f'The task {task}'} does not suit the labels "
            f"under {tree.root}, which are for {' or '.join(tasks)} "
            f"(format: {found[0][1]}). Give other data, or another task or model."
        )
    return task, names
