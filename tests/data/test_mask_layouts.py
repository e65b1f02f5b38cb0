"""Masks that lie elsewhere than in a folder of their own, or whose values are not their classes."""

import numpy as np
import pytest
from PIL import Image

from cv_pipeline.errors import InputError
from tests.helpers import kinds, read, save, texts_of, write


def blobs(*values, dtype=np.uint8):
    """A square of 16 pixels for each value."""
    mask = np.zeros((30, 40, *np.shape(values[0] if values else 0)), dtype)
    for place, value in enumerate(values):
        mask[4:8, 1 + 6 * place : 5 + 6 * place] = value
    return mask


def totals(dataset):
    return dict(zip(dataset.classes[1:], sum(map(dataset.label_counts, dataset.splits))[1:].tolist(), strict=True))


def lay_out(root, *masks):
    for number, mask in enumerate(masks):
        save(root / f"images/{number}.jpg")
        save(root / f"masks/{number}.png", mask)
    return root


@pytest.mark.parametrize("ending", [".png", "_outline.bmp"])
def test_masks_beside_photos_take_their_folders_class(tmp_path, ending):
    for folder, mask in (("crack", blobs(255)), ("dent", blobs(255, 255)), ("fine", blobs())):
        save(tmp_path / folder / "Imgs/a.jpg")
        save(tmp_path / folder / f"Imgs/a{ending}", mask)
    assert totals(read(tmp_path)) == {"crack": 16, "dent": 32}
    assert totals(read(tmp_path, mask_classes="values")) == {"255": 48}
    assert list(texts_of(read(tmp_path, "classification")).values()) == ["crack", "dent", "fine"]


def test_patients_folders_are_no_classes_and_a_second_format_is_no_mask(tmp_path):
    for folder in ("case 1", "case 2"):
        save(tmp_path / "a" / folder / "x.jpg")
        save(tmp_path / "a" / folder / "x.png", blobs(255))
        for suffix in ("jpg", "png"):
            save(tmp_path / "b" / folder / f"x.{suffix}", blobs((200, 90, 90)) + 50)
    assert (totals(read(tmp_path / "a")), read(tmp_path / "b").task) == ({"255": 32}, "classification")


def test_an_images_several_masks_are_one(tmp_path):
    save(tmp_path / "x.png")
    save(tmp_path / "x_mask.png", blobs(255))
    save(tmp_path / "x_mask_1.png", blobs(0, 255))
    assert totals(read(tmp_path)) == {"255": 32}


def test_mvtec_keeps_its_kinds_and_trains_on_defects(tmp_path):
    for number in range(6):
        for folder in ("train/good", "test/good", "test/crack", "test/hole"):
            save(tmp_path / f"bottle/{folder}/{number:03}.png")
        for kind, mask in (("crack", blobs(255)), ("hole", blobs(255, 255))):
            save(tmp_path / f"bottle/ground_truth/{kind}/{number:03}_mask.png", mask)
    dataset = read(tmp_path)
    assert (totals(dataset), len(dataset.samples), dataset.problems) == ({"crack": 96, "hole": 192}, 24, [])
    assert dataset.label_counts("train").all()


@pytest.mark.parametrize(
    "value",
    [lambda file, k: k + 1, lambda file, k: 1000 + 7 * file + k, lambda file, k: (40 * k + 9, 20 * file, 99)],
)
def test_values_that_number_objects_are_one_class(tmp_path, value):
    dtype = np.uint16 if value(0, 0) == 1000 else np.uint8
    lay_out(tmp_path, *(blobs(*(value(i, k) for k in range(1 + i % 5)), dtype=dtype) for i in range(10)))
    assert totals(read(tmp_path)) == {"1": 30 * 16}
    assert totals(read(tmp_path, classes=["cell"])) == {"cell": 30 * 16}
    assert len(read(tmp_path, mask_classes="values").classes) > 5


def test_classes_are_not_taken_for_objects(tmp_path):
    scattered = lay_out(tmp_path / "a", *(blobs(1, 1, *[2, 2, 3, 3][: 2 * (i % 3)]) for i in range(6)))
    unordered = lay_out(tmp_path / "b", *(blobs(*values) for values in ([1], [2], [3], [1, 3], [2, 3], [1, 2, 3])))
    assert read(scattered).classes == read(unordered).classes == ["0", "1", "2", "3"]
    organ, with_tumour = blobs(1), blobs(1)
    with_tumour[5, 2] = 2
    assert read(lay_out(tmp_path / "c", *[organ, with_tumour] * 3)).classes == ["0", "1", "2"]
    with pytest.raises(InputError, match=r"data\.mask_classes=values or"):
        read(lay_out(tmp_path / "d", *[blobs(1), blobs(1, 2)] * 3))


@pytest.mark.parametrize("with_train_ids", [False, True])
def test_cityscapes(tmp_path, with_train_ids):
    for split, ids in (("train", (7, 8, 11, 23, 26)), ("test", (1, 3))):
        name = f"{split}/bonn/bonn_000001_000019"
        save(tmp_path / f"leftImg8bit/{name}_leftImg8bit.png")
        save(tmp_path / f"gtFine/{name}_gtFine_labelIds.png", blobs(*ids))
        save(tmp_path / f"gtFine/{name}_gtFine_instanceIds.png", blobs(26001, dtype=np.uint16))
        save(tmp_path / f"gtFine/{name}_gtFine_color.png", Image.new("RGBA", (40, 30), "red"))
        write(tmp_path / f"gtFine/{name}_gtFine_polygons.json", {"objects": [{"label": "car", "polygon": []}]})
        if with_train_ids:
            train_ids = blobs(1, 13, 255) if split == "train" else np.full((30, 40), 255, np.uint8)
            save(tmp_path / f"gtFine/{name}_gtFine_labelTrainIds.png", train_ids)
    dataset = read(tmp_path)
    assert list(totals(dataset)) == (["1", "13"] if with_train_ids else ["7", "8", "11", "23", "26"])
    assert kinds(dataset) == ["unlabelled_split"]


@pytest.mark.parametrize(
    "text",
    ["name,r,g,b\nsoil,0,0,0\nweed,255,0,0\ncrop,0,9,0", "id,name\n0,soil\n2,crop\n1,weed", "name\nsoil\nweed\ncrop"],
)
def test_labelmap_csv_names_the_values(tmp_path, text):
    write(lay_out(tmp_path, blobs(1, 2, 2)) / "labelmap.csv", text)
    assert totals(read(tmp_path)) == {"weed": 16, "crop": 32}
