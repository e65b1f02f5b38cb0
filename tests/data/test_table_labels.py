"""Tables of several classes and of numbers."""

import pytest

from cv_pipeline.errors import InputError
from tests.helpers import kinds, read, save, texts_of, write

TAGS = {"a.jpg": "cat, sea dog", "b.jpg": "cat", "c.jpg": "nothing"}


@pytest.fixture
def table(tmp_path):
    for name in TAGS:
        save(tmp_path / name)
    return lambda text, name="labels.csv": write(tmp_path / name, text).parent


@pytest.mark.parametrize(
    "text",
    [
        "image,label\na.jpg,cat;sea dog\nb.jpg,cat\nc.jpg,",
        "image;Tags\r\na.jpg;sea dog | cat\r\nb.jpg;cat|\r\nc.jpg",
        'image,label\na.jpg,"cat, sea dog"\nb.jpg,cat\nc.jpg,',
        "image,label\na.jpg,\"['cat', 'sea dog']\"\nb.jpg,['cat']\nc.jpg,[]",
        "filename, cat, sea dog\na.jpg, 1, 1\nb.jpg, 1, 0\nc.jpg, 0, 0",
        ",image,patient_id,sea dog,cat,note\n0,a.jpg,1,TRUE,1.0,x\n1,b.jpg,0,FALSE,1.0,y\n2,c.jpg,1,FALSE,0.0,",
        "image,cat,sea dog\na.jpg,1,1\nb.jpg,1,\nc.jpg,,",
        "image,cat,sea dog\na.jpg,1,1\nb.jpg,1,-1\nc.jpg,-1,-1",
        "image,label\na.jpg,['cat' 'sea dog']\nb.jpg,['cat']\nc.jpg,[]",
        "image;label\na.jpg;('cat', 'sea dog')\nb.jpg;('cat',)\nc.jpg;()",
        "image;label\na.jpg;{'cat', 'sea dog'}\nb.jpg;{'cat'}\nc.jpg;set()",
    ],
)
def test_several_classes_are_recognised_however_they_are_written(table, text):
    dataset = read(table(text))
    assert (dataset.task, texts_of(dataset)) == ("multilabel", TAGS)


def test_rows_and_other_delimiters_give_several_classes_when_asked(table):
    assert texts_of(read(table("image,label\na.jpg,cat\na.jpg,sea dog\nb.jpg,cat\nc.jpg,"), "multilabel")) == TAGS
    assert texts_of(read(table("image,label\na.jpg,cat+sea dog\nb.jpg,cat\nc.jpg,"), delimiter="+")) == TAGS
    assert read(table("image,tags\na.jpg,haze road\nb.jpg,haze\nc.jpg,road"), "multilabel").classes == ["haze", "road"]


@pytest.mark.parametrize(
    "names", [("oak", "red oak", "elm"), ('"tench, Tinca"', '"carp, Cyprinus"', "eel"), ("007", "NA", "1.0")]
)
def test_names_with_spaces_commas_or_digits_stay_one_class(table, names):
    dataset = read(table("image,label\n" + "\n".join(map(",".join, zip(TAGS, names, strict=True)))))
    assert (dataset.task, len(dataset.classes)) == ("classification", 3)


def test_all_splits_are_read_alike(table):
    table("image,labels\na.jpg,cat;sea dog\nc.jpg,", "train.csv")
    assert texts_of(read(table("Image,Label\nb.jpg,cat", "val.csv"))) == TAGS


@pytest.mark.parametrize(
    "text",
    [
        "image,age\na.jpg,1.5\nb.jpg,-2\nc.jpg,1e3",
        "image;age\na.jpg;1,5\nb.jpg;−2,0\nc.jpg;1000",
        'image,width,height,subjectId,age,note\na.jpg,40,30,7,"1,5",x\nb.jpg,40,30,8,-2,\nc.jpg,40,30,9,1000,',
    ],
)
def test_numbers_are_recognised(table, text):
    dataset = read(table(text))
    assert (dataset.task, texts_of(dataset)) == (
        "regression",
        {"a.jpg": "age 1.5", "b.jpg": "age -2", "c.jpg": "age 1,000"},
    )


def test_several_targets_may_have_gaps_and_can_be_chosen(table):
    root = table("image,species,age,mass\na.jpg,cat,1,2.5\nb.jpg,dog,n/a,3\nc.jpg,dog,,")
    assert read(root).task == "classification"
    dataset = read(root, "regression")
    assert (texts_of(dataset), kinds(dataset)) == ({"a.jpg": "age 1, mass 2.5", "b.jpg": "mass 3"}, ["missing_label"])
    assert read(root, columns={"label": ["mass"]}).classes == ["mass"]
    assert read(root, columns={"label": ["age", "mass"]}).classes == ["age", "mass"]


@pytest.mark.parametrize("header", ["label", "count"])
def test_whole_numbers_could_be_class_ids_so_the_task_is_asked_for(table, refused, header):
    root = table(f"image,{header}\na.jpg,0\nb.jpg,3\nc.jpg,3")
    assert "task=classification or task=regression" in refused("train", f"data.root={root}")
    assert read(root, "classification").classes == ["0", "3"]
    assert read(root, "regression").classes == [header]


def test_one_hot_columns_are_classes_of_either_kind(table):
    root = table("image,cat,dog\na.jpg,1,0\nb.jpg,0,1\nc.jpg,1,0")
    with pytest.raises(InputError, match="task=classification or task=multilabel"):
        read(root)
    assert texts_of(read(root, "classification")) == {"a.jpg": "cat", "b.jpg": "dog", "c.jpg": "cat"}


@pytest.mark.parametrize(
    ("text", "task", "cause"),
    [
        ('image,mass\na.jpg,"1,234"\nb.jpg,2.5', "regression", "line 2: '1,234'"),
        ("image,target\na.jpg,1.5\nb.jpg,12 kg", "regression", "line 3: '12 kg'"),
        ("image,target\na.jpg,1.5\nb.jpg,inf", "regression", "line 3"),
        ("image,mass\na.jpg,1.5\na.jpg,2.5", None, "other values already"),
        ("image,cat,dog\na.jpg,1,1\nb.jpg,0,", None, "line 3: dog is empty"),
        ("image,age,mass\na.jpg,1,2.5\nb.jpg,2,(3.5)\nc.jpg,3,4", None, "line 3: '.3.5.'"),
        ("image,cover\na.jpg,2.5%\nb.jpg,4%", None, "line 2: '2.5%'"),
        ("image,age,mass\na.jpg,1,2.5 kg\nb.jpg,2,3 kg", None, "line 2: '2.5 kg'"),
        ("image;price\na.jpg;20,5\nb.jpg;1.250", None, "line 3.*thousands"),
        ("image,cat,dog\na.jpg,1,-1\nb.jpg,0,1", "multilabel", "line 2: dog is '-1'"),
        ("image,cat,dog\n" + "a.jpg,1,0\n" * 9 + "b.jpg,0,11", "multilabel", "line 11: dog is '11'"),
        ("image;label\na.jpg;[1, 1, 0]\nb.jpg;[0, 1, 0]", None, "does not name its classes"),
        ("image,age,age\na.jpg,1.5,2.5", None, "two columns"),
    ],
)
def test_what_is_wrong_is_named(table, text, task, cause):
    with pytest.raises(InputError, match=cause):
        read(table(text), task)


def test_a_table_of_numbers_beside_boxes_is_only_read_when_asked_for(table):
    root = table("image,exposure\na.jpg,1.5\nb.jpg,2.5\nc.jpg,1")
    table("image,label,xmin,ymin,xmax,ymax\na.jpg,cat,2,2,9,9\nb.jpg,cat,2,2,9,9", "boxes.csv")
    assert read(root).task == "detection"
    assert read(root, "regression").classes == ["exposure"]


def test_a_column_that_is_passed_over_or_misspelt_is_named(table):
    root = table("image,age,height,mass,lens\na.jpg,1.5,170,3,50\nb.jpg,2,180,unknown,50\nc.jpg,3,160,ND,50")
    assert [problem.detail.split()[2] for problem in read(root).problems] == ["height", "mass", "lens"]
    with pytest.raises(InputError, match="names mas, but the columns are"):
        read(root, columns={"label": ["age", "mas"]})


@pytest.mark.parametrize(
    ("odd", "classes"),
    [
        ("sea dog; wet", ["cat", "sea dog", "sea dog; wet"]),
        ('"cat, wet"', ["cat", "cat, wet", "sea dog"]),
        ("cat;", ["cat", "cat;", "sea dog"]),
        ("R&amp;D", ["R&amp;D", "cat", "sea dog"]),
        ("sea&nbsp;dog&nbsp;", ["cat", "sea dog"]),
        ("sea\xa0dog", ["cat", "sea dog"]),
        ("cat;sea dog", None),
    ],
)
def test_one_odd_cell_does_not_change_the_task(tmp_path, odd, classes):
    cells = [odd, *["cat", "sea dog"] * 5]
    for number in range(len(cells)):
        save(tmp_path / f"{number}.jpg")
    write(tmp_path / "labels.csv", "image,label\n" + "\n".join(f"{i}.jpg,{cell}" for i, cell in enumerate(cells)))
    if classes is None:
        with pytest.raises(InputError, match="task=classification or task=multilabel"):
            read(tmp_path)
    else:
        dataset = read(tmp_path)
        assert (dataset.task, dataset.classes) == ("classification", classes)


def test_a_width_a_bare_header_and_spaced_thousands(table):
    root = table("image,Width\na.jpg,1.5\nb.jpg,2")
    assert read(root, "regression").classes == ["Width"]
    with pytest.raises(InputError, match="Add task=regression"):
        read(root)
    with pytest.raises(InputError, match=r"labels\.csv, there is a header and no rows"):
        read(table("image,label\n"))
    dataset = read(table("image;price\na.jpg;1 250,5\nb.jpg;12\u202f000\nc.jpg;7"))
    assert [sample.target.values[0] for sample in dataset.samples] == [1250.5, 12000, 7]
