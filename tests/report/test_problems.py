import re

import pytest

from cv_pipeline.report.problems import REMEDIES
from tests.helpers import REPOSITORY, read, save, voc, write

COCO = {
    "images": [{"id": 1, "file_name": "a.jpg", "width": 40, "height": 30}],
    "categories": [{"id": 1, "name": "cat"}, {"id": 2, "name": "dog"}],
    "annotations": [
        {"id": 6, "image_id": 1, "category_id": 1, "bbox": [1, 2, 9, 9]},
        {"id": 7, "image_id": 1, "category_id": 2, "bbox": [5, 6, 0, 9]},
    ],
}
LABELME = {
    "imageWidth": 40,
    "imageHeight": 30,
    "imagePath": "a.jpg",
    "shapes": [
        {"label": name, "shape_type": "rectangle", "points": points}
        for name, points in (("cat", [[1, 2], [9, 9]]), ("dog", [[5, 6], [5, 15]]))
    ],
}
VOC = voc([("cat", (1, 2, 9, 9)), ("dog", (5, 6, 5, 15))], file_name="a.jpg")
WRITTEN = {
    "yolo": ("a.txt", "0 .5 .5 .2 .2\n\n1 0.25 .5 0 .2\n", "line 3: the “dog” box [0.25 .5 0 .2]"),
    "voc": ("a.xml", VOC.replace("<object>", "\n<object>"), "line 3: the “dog” box [5, 6, 5, 15]"),
    "voc in a line": ("a.xml", VOC, "object 2: the “dog” box [5, 6, 5, 15]"),
    "coco": ("all.json", COCO, "for a.jpg, annotation 7: the “dog” box [5, 6, 0, 9]"),
    "labelme": ("a.json", LABELME, "shape 2: the “dog” box [5, 6, 5, 15]"),
    "dota": ("a.txt", "1 2 9 2 9 9 1 9 cat 0\n5 6 5 6 5 15 5 15 dog 0", "line 2: the “dog” box [5 6 5 6 5 15 5 15]"),
    "table": (
        "all.csv",
        "image,label,x,y,w,h\na.jpg,cat,1,2,9,9\na.jpg,dog,5,6,0,9\n",
        "for a.jpg, line 3: the “dog” box [x 5, y 6, w 0, h 9]",
    ),
}


@pytest.mark.parametrize("form", WRITTEN)
def test_a_bad_box_is_named_as_its_file_has_it(tmp_path, form):
    file, content, expected = WRITTEN[form]
    save(tmp_path / "a.jpg")
    write(tmp_path / file, content)
    if form == "yolo":
        write(tmp_path / "classes.txt", "cat\ndog\n")
    [problem] = [one for one in read(tmp_path, drop=("cat",)).problems if one.kind == "empty_box"]
    assert problem.file == file and problem.detail.startswith(f"{expected} has no area")


def test_problems_come_first_and_no_kind_crowds_out_another(tmp_path, run):
    for number in range(300):
        write(tmp_path / f"images/{number}.jpg", "no image")
        write(tmp_path / f"labels/{number}.txt", "0 .5 .5 .2 .2")
    for name in "uvwxyz":
        save(tmp_path / f"images/{name}.jpg")
        write(tmp_path / f"labels/{name}.txt", "0 .5 .5 .2 .2\n" + "0 .9 .5 .8 .2" * (name == "z"))
    page = (run("inspect", f"data.root={tmp_path}", status=2).folder / "report.html").read_text()
    first = re.search(r'<section id="(\w+)"(.*?)</section>', page, re.DOTALL)
    assert first[1] == "problems" and 'Unreadable <b class="count">300<' in first[2]
    assert "<code>labels/z.txt</code> line 2: the “0” box [.9 .5 .8 .2] reaches 12 pixels past" in first[2]
    assert REMEDIES["unreadable"] in first[2] and REMEDIES["box_out_of_range"] in first[2]


def test_every_documented_kind_has_a_remedy():
    table = (REPOSITORY / "docs/data.md").read_text().split("## Problems")[1].split("\n\n")[1]
    assert {kind for row in table.splitlines()[2:] for kind in re.findall(r"`(\w+)`", row.split("|")[1])} == set(
        REMEDIES
    )
