import pytest

from cv_pipeline.data.loading.prepared import with_findings
from cv_pipeline.errors import InputError
from tests.helpers import boxes_of, kinds, read, save, write

EXPECTED = {"images/a b.jpg": ("train", "007"), "images/c.png": ("val", "NA"), "images/d.jpg": ("test", "né, =x")}


@pytest.fixture
def root(tmp_path):
    for name in EXPECTED:
        save(tmp_path / name)
    return tmp_path


def described(dataset):
    return {sample.name: (sample.split, dataset.classes[sample.target.index]) for sample in dataset.samples}


@pytest.mark.parametrize(
    "text",
    [
        'image,label,split\nimages/a b.jpg,007,train\nimages/c.png,NA,val\nimages/d.jpg,"né, =x",test',
        "\ufeffMy labels;;\r\n;;\r\nFile Name;CLASS;Split;\r\nC:\\photos\\images\\a b.jpg;007;Train;\r\n;;\r\n c.png "
        "; NA ;validation\r\nd.JPG;né, =x;TEST\r\n\r\n",
        "set\tid\tnote\tlabel\ntrain\ta b\t\t007\nval\tc\tblurred\tNA\ntest\td\t\tné, =x\ntest\td\t\tné, =x",
        "sep=;\nimage;label;split\ra b.jpg;007;train\rc.png;NA;val\rd.jpg;né, =x;test",
    ],
)
def test_tables_as_spreadsheets_save_them_read_alike(root, text):
    write(root / "labels.csv", text)
    dataset = read(root)
    assert (described(dataset), dataset.problems) == (EXPECTED, [])


def test_a_file_for_each_split_and_named_columns(root, refused):
    for name, (split, label) in EXPECTED.items():
        write(root / f"{split}.tsv", f"photo\tkind\n{name}\t{label}")
    assert "data.columns.image=" in refused("inspect", f"data.root={root}")
    assert described(read(root, columns={"image": ["photo"], "label": ["kind"]})) == EXPECTED


def test_missing_images_and_labels_and_alike_spellings_are_reported(root):
    write(root / "labels.csv", "image,label\na b.jpg,cat\nc.png,Cat\nd.jpg,NaN\ngone.jpg,cat")
    assert kinds(with_findings(read(root), [])) == [
        "missing_label",
        "orphan_label",
        "rare_class",
        "rare_class",
        "similar_classes",
    ]


@pytest.mark.parametrize(
    "text",
    [
        "filename,width,height,class,xmin,ymin,xmax,ymax\nd.jpg,40,30,cat,10,7.5,30,15\nc.png,40,30,,,,,",
        "image;label;x;y;width;height\nd.jpg;cat;10;7,5;20;7,5\nc.png",
        "image,label,x_center,y_center,width,height\nd.jpg,cat,0.5,0.375,0.5,0.25\nc.png",
        "image,label,x1,y1,x2,y2\nd.jpg,cat,0.25,0.25,0.75,0.5\nc.png",
    ],
)
def test_boxes(root, text):
    write(root / "boxes.csv", text)
    assert boxes_of(read(root)) == {"images/c.png": [], "images/d.jpg": [("cat", [10, 7.5, 30, 15])]}


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("image,label\nd.jpg,cat\nd.jpg,dog", "several classes"),
        ("image,label\nd.jpg,cat, young", "line 2 has more cells"),
        ('image,label\nd.jpg,"cat\nc.png,dog', "quote"),
        ("image,label,label\nd.jpg,cat,dog", "two columns"),
        ("image,label,split\nd.jpg,cat,holdout", "line 2: the split"),
        ("image;label;x;y;w;h\nd.jpg;cat;1,234;1;5;5", "line 2.*plain numbers"),
        ("image,label,bbox\nd.jpg,cat,1 2 3 4", "data.columns.box"),
        ("ImageId,ClassId,EncodedPixels\nd.jpg,1,3 4", "hold shapes"),
        ("image,xmin,ymin,xmax,ymax\nd.jpg,1,2,3,4", "is the class"),
    ],
)
def test_what_is_ambiguous_is_named(root, text, cause):
    write(root / "labels.csv", text)
    with pytest.raises(InputError, match=cause):
        read(root)


def test_accents_match_however_they_are_composed(tmp_path):
    for name in ("e\u0301a.jpg", "b.jpg", "c.jpg"):
        save(tmp_path / name)
    write(tmp_path / "labels.csv", "image,label\néa.jpg,café\nb.jpg,cafe\u0301\nc.jpg,tea")
    dataset = read(tmp_path)
    assert (dataset.classes, len(dataset.samples)) == (["café", "tea"], 3)


def test_many_images_of_one_name_are_told_apart_by_their_folders(tmp_path):
    for number in range(12):
        save(tmp_path / f"videos/{number}/frame.jpg")
    write(
        tmp_path / "labels.csv",
        "path,label\n" + "\n".join(f"D:\\old\\{number}\\frame.jpg,c{number}" for number in range(12)),
    )
    found = {name: label for name, (_, label) in described(read(tmp_path, format="table")).items()}
    assert found == {f"videos/{number}/frame.jpg": f"c{number}" for number in range(12)}
