"""Which format each JSON file is in. One search of its bytes serves all readers, and is far quicker than parsing."""

import re
from collections import defaultdict

from cv_pipeline.data.formats.tree import Tree
from cv_pipeline.files import read_bytes

_SHAPES = re.compile(rb'"shapes"\s*:\s*\[')
_RECTANGLE = re.compile(rb'"shape_type"\s*:\s*"rectangle"')
_COCO = (re.compile(rb'"images"\s*:\s*\['), re.compile(rb'"annotations"\s*:\s*\[\s*\{[^}]*"image_id"'))
_REGION = re.compile(rb'"segmentation"\s*:\s*(\[\s*\[\s*[-\d]|\{\s*")')
_KEYPOINTS = re.compile(rb'"keypoints"\s*:\s*\[\s*[-\d]')
_TURNED = re.compile(rb'"rotation"\s*:\s*-?[0.]*[1-9]')
_POINT = re.compile(rb'"shape_type"\s*:\s*"point"')
_LABEL_STUDIO = re.compile(rb'"result"\s*:\s*\[|"annotation_id"\s*:')
_LIST = re.compile(rb"\W{0,3}?\s*\[")


def _kinds(content: bytes) -> list[str]:
    if _SHAPES.search(content):
        shapes = content.count(b'"points"')
        points = len(_POINT.findall(content))
        has_outlines = shapes > len(_RECTANGLE.findall(content)) + points
        found = {"shapes": shapes, "outlines": has_outlines, "points": points}
        return ["labelme", *(f"labelme {kind}" for kind, is_there in found.items() if is_there)]
    is_one_task = b'"data"' in content and b'"image_id"' not in content
    if (_LIST.match(content) or is_one_task) and _LABEL_STUDIO.search(content):
        return ["label studio"]
    if b'"segments_info"' in content:
        return ["panoptic"]
    if not any(key.search(content) for key in _COCO):
        return []
    if any(key in content for key in (b'"bbox"', b'"segmentation"', b'"keypoints"')) and b'"image_id"' in content:
        patterns = {"regions": _REGION, "keypoints": _KEYPOINTS, "turned": _TURNED}
        return ["coco objects", *(f"coco {kind}" for kind, pattern in patterns.items() if pattern.search(content))]
    return [
        "coco labels" if b'"category_id"' in content else "coco captions" if b'"caption"' in content else "coco list"
    ]


def json_files(tree: Tree, kind: str) -> list[str]:
    def sort() -> dict[str, list[str]]:
        files = defaultdict(list)
        for name in tree.with_suffix(".json"):
            # Without its NULs, UTF-16 is found too, and gets a clear refusal later.
            for found in _kinds(read_bytes(tree.root / name).replace(b"\0", b"")):
                files[found].append(name)
        return files

    return tree.once("json kinds", sort).get(kind, [])
