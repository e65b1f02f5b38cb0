import numpy as np
import pytest
from PIL import Image, ImageFilter

from cv_pipeline.errors import InputError
from tests.helpers import exif, read, save, write

RED, GREEN, BLACK = (255, 0, 0), (0, 255, 0), (0, 0, 0)


def stripes(values, dtype=np.uint8):
    """One band of rows for each value."""
    return np.array(values, dtype)[np.arange(30) * len(values) // 30][:, None].repeat(40, 1)


def paletted(indices, colours):
    image = Image.fromarray(stripes(indices))
    image.putpalette([level for colour in colours for level in colour])
    return image


def lay_out(root, *masks, names=None, file="classes.txt"):
    for number, mask in enumerate(masks):
        save(root / f"images/{number}.jpg")
        save(root / f"masks/{number}.png", mask)
    if names:
        write(root / file, names)
    return root


def bands(dataset, image=0):
    """The class of each band from the top, with None for void."""
    column = dataset.samples[image].target.pixels()[:, 20]
    return [None if value == 255 else dataset.classes[value] for value in dict.fromkeys(column.tolist())]


@pytest.mark.parametrize(
    ("values", "names", "expected"),
    [
        ([0, 255], None, ["0", "255"]),
        ([0, 255], "crack", ["background", "crack"]),
        ([0, 1], "crack", ["background", "crack"]),
        ([0, 1, 2, 255], None, ["0", "1", "2", None]),
        ([1, 2, 3], None, ["1", "2", "3"]),
        ([1, 2, 3], "a\nb\nc", ["a", "b", "c"]),
        ([0, 128, 255], None, ["0", "128", "255"]),
        ([0, 10, 40], "a\r\nb\r\nc\r\n", ["a", "b", "c"]),
        ([0, 1, 2, 3], "\ufeffa\nb\nc", ["a", "b", "c", None]),
        ([0, 2, 255], "a\nb\nc", ["a", "c", None]),
        ([0, 1, 2], "void\ngrade 1\n007", [None, "grade 1", "007"]),
        ([7, 3], "3 road\n7 side walk", ["side walk", "road"]),
    ],
)
def test_values_become_classes(tmp_path, values, names, expected):
    dataset = read(lay_out(tmp_path, stripes(values), names=names))
    assert bands(dataset) == expected
    assert [problem.kind for problem in dataset.problems] == ["unknown_mask_value"] * (values == [0, 1, 2, 3])
    assert sum(dataset.samples[0].target.counts().values()) == (dataset.samples[0].target.pixels() != 255).sum()


@pytest.mark.parametrize(
    ("masks", "names", "void", "expected"),
    [
        ([[0, 100, 255]], None, ["255"], ["0", "100", None]),
        ([[0, 1], [0, 255]], None, [], ["0", "1"]),
        ([[0, 0, 0, 1, 2]], "cat\ndog", [], ["background", "cat", "dog"]),
        ([[0, 0, 0, 1, 2]], "cat\ndog", ["2"], ["cat", "dog", None]),
    ],
)
def test_ambiguous_values_name_the_override_that_settles_them(tmp_path, masks, names, void, expected):
    lay_out(tmp_path, *map(stripes, masks), names=names)
    with pytest.raises(InputError, match=r"data\.void"):
        read(tmp_path)
    assert bands(read(tmp_path, void=void)) == expected


def test_one_bit_sixteen_bit_and_grey_rgb(tmp_path):
    assert bands(read(lay_out(tmp_path / "a", stripes([0, 1], bool)))) == ["0", "255"]
    assert bands(read(lay_out(tmp_path / "b", stripes([0, 300, 7], np.uint16)))) == ["0", "300", "7"]
    assert bands(read(lay_out(tmp_path / "c", stripes([(0, 0, 0), (2, 2, 2), (255, 255, 255)])))) == ["0", "2", None]


@pytest.mark.parametrize("suffix", ["png", "jpg"])
def test_soft_black_and_white_masks_are_two_classes(tmp_path, suffix):
    shape = Image.new("L", (160, 120))
    shape.paste(255, (43, 37, 101, 85))
    save(tmp_path / "images/a.jpg", size=shape.size)
    save(tmp_path / f"masks/a.{suffix}", shape.filter(ImageFilter.GaussianBlur(1)))
    dataset = read(tmp_path)
    assert dataset.classes == ["0", "255"]
    assert (dataset.samples[0].target.pixels() != np.asarray(shape) // 255).sum() < 20


def test_differing_palettes_and_rgb_are_mapped_by_colour(tmp_path):
    masks = (
        paletted([0, 1, 2], [BLACK, RED, GREEN]),
        paletted([1, 2, 0], [GREEN, BLACK, RED]),
        stripes([BLACK, RED, GREEN]),
    )
    for count in (2, 3):
        dataset = read(lay_out(tmp_path / str(count), *masks[:count]))
        assert [bands(dataset, image) for image in range(count)] == [["#000000", "#ff0000", "#00ff00"]] * count


def test_one_palette_is_mapped_by_index(tmp_path):
    dataset = read(
        lay_out(tmp_path, paletted([0, 1], [BLACK, RED, GREEN]), paletted([2, 0], [BLACK, RED, GREEN]), names="a\nb\nc")
    )
    assert [bands(dataset, 0), bands(dataset, 1)] == [["a", "b"], ["c", "a"]]


@pytest.mark.parametrize(
    ("file", "text"),
    [
        ("labelmap.txt", "# label:color_rgb:parts:actions\nsoil:0,0,0::\nbad weed:255,0,0::"),
        ("class_dict.csv", "name,r,g,b\nsoil, 0, 0, 0\nbad weed, 255, 0, 0"),
        ("class_dict.csv", '\ufeffClasses;;;\r\nName;R;G;B\r\n;;;\r\nsoil;0;0;0\r\n"bad weed";255;0;0\r\n'),
        ("class_dict.csv", "b,g,r,note,name\n0,0,0,x,soil\n0,0,255,y,bad weed"),
        ("label_colors.txt", "0 0 0\tsoil\n255 0 0\tbad weed"),
    ],
)
def test_class_files_with_colours(tmp_path, file, text):
    assert bands(read(lay_out(tmp_path, stripes([RED, BLACK]), names=text, file=file))) == ["bad weed", "soil"]
    with pytest.raises(InputError, match="#00ff00"):
        read(lay_out(tmp_path, stripes([GREEN, BLACK])))


@pytest.mark.parametrize(
    ("image", "mask"),
    [
        ("{}.jpg", "{}_mask.png"),
        ("images/img_{}.jpg", "masks/mask_{}.png"),
        ("photos/{}.jpg", "outlines/{}.png"),
        ("train/images/{}.png", "train/masks/{}_mask.png"),
        ("img_dir/train/{}.png", "ann_dir/train/{}.png"),
        ("train/{}.png", "trainannot/{}.png"),
    ],
)
def test_masks_are_paired_and_never_read_as_images(tmp_path, image, mask):
    for name in "ab":
        save(tmp_path / image.format(name))
        save(tmp_path / mask.format(name), stripes([0, 1]))
    dataset = read(tmp_path)
    assert (dataset.task, dataset.problems) == ("segmentation", [])
    assert [sample.name for sample in dataset.samples] == [image.format(name) for name in "ab"]


def test_a_mask_of_the_unturned_image_turns_with_it(tmp_path):
    lay_out(tmp_path, stripes([0, 1]))
    save(tmp_path / "images/0.jpg", exif=exif(6))
    assert np.array_equal(read(tmp_path).samples[0].target.pixels(), np.rot90(stripes([0, 1]), -1))


@pytest.mark.parametrize(
    ("image", "mask"), [("case{}/image.png", "case{}/mask.png"), ("images/{}/0.png", "masks/{}/0.png")]
)
def test_many_images_of_one_name_each_find_their_own_mask(tmp_path, image, mask):
    for number in range(1, 13):
        save(tmp_path / image.format(number))
        save(tmp_path / mask.format(number), stripes([0, number]))
    dataset = read(tmp_path)
    found = {sample.name: dataset.classes[sample.target.pixels().max()] for sample in dataset.samples}
    assert found == {image.format(number): str(number) for number in range(1, 13)}
