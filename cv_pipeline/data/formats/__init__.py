"""One reader a format. Each says which tasks a folder's files allow, and turns them into a `Reading`."""

from typing import Protocol

from cv_pipeline.catalogue import TASKS
from cv_pipeline.data.formats import coco, folders, labelme, masks, table, voc, yolo
from cv_pipeline.data.formats.mask_pairs import find_pairs
from cv_pipeline.data.formats.tree import Tree
from cv_pipeline.data.options import DataOptions
from cv_pipeline.errors import InputError
from cv_pipeline.records import Reading


class Format(Protocol):
    def tasks(self, tree: Tree, options: DataOptions) -> list[str]:
        """The tasks that this format's files in the tree allow; none if there are no such files."""

    def read(self, tree: Tree, task: str, options: DataOptions) -> Reading: ...


FORMATS: dict[str, Format] = {
    "coco": coco,
    "voc": voc,
    "yolo": yolo,
    "labelme": labelme,
    "masks": masks,
    "table": table,
    "folders": folders,
}


def recognise(tree: Tree, task: str | None, format_name: str | None, options: DataOptions) -> tuple[str, str]:
    """The (task, format) of a folder, where the user may have named either."""
    if format_name is not None and format_name not in FORMATS:
        raise InputError(f"data.format={format_name} is unknown. Choose one of: {', '.join(FORMATS)}.")
    if not tree.images:
        raise InputError(f"No images found under {tree.root}. Give the folder that holds them as data.root.")

    def offers(names: list[str]) -> list[tuple[str, str]]:
        return [(offered, name) for name in names for offered in FORMATS[name].tasks(tree, options)]

    if format_name:
        found = offers([format_name])
    else:
        found = offers([name for name in FORMATS if name != "folders"])
        spatial = [one for one in found if TASKS[one[0]].kind.spatial]
        if spatial and (task is None or TASKS[task].kind.spatial):
            # Beside boxes or masks, a table of whole images is more likely a list of them.
            found = spatial
        # Any images in folders look like class folders, so other labels come first. Such a table is their rival.
        may_be_classes = task == "classification" or not spatial
        has_mask_folders = ("segmentation", "masks") in found and not find_pairs(tree).beside
        if may_be_classes and not (folders.holds_other_layout(tree) or masks.why_not(tree) or has_mask_folders):
            found += offers(["folders"])
    if not found:
        label_file = next(iter(tree.with_suffix(".json", ".xml")), None)
        hint = (
            masks.why_not(tree)
            or table.why_not(tree, options)
            or (
                f"{f'{label_file} is in no format that is read here. ' if label_file else ''}Expected class folders, "
                "a table, Pascal VOC, COCO, "
                "YOLO, LabelMe or masks. If they lie elsewhere, give data.images= and data.labels=."
            )
        )
        raise InputError(
            f"No {format_name + ' ' if format_name else ''}labels found for the {len(tree.images):,} images under "
            f"{tree.root}. {hint}"
        )

    tasks = sorted({offered for offered, _ in found})
    choices = " or ".join(f"task={offered}" for offered in tasks)
    if task is None and len(tasks) > 1:
        numbers = {("classification", "table"), ("regression", "table")} <= set(found)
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
    if len(names) > 1:
        choices = " or ".join(f"data.format={name}" for name in names)
        raise InputError(f"{tree.root} holds labels in several formats. Add {choices}.")
    return task, names[0]
