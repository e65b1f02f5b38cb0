"""Deep, transparent, many-banded and many-paged images, from the file to the model's predictions."""

import math
import re
import sys
import types
from dataclasses import replace

import imagecodecs
import numpy as np
import pytest
import tifffile
from PIL import Image

import cv_pipeline
from cv_pipeline.images import UnreadableImage, read_header, read_image
from cv_pipeline.inference.loading import read_card
from cv_pipeline.inference.predictor import Predictor
from cv_pipeline.inference.sources.frames import read_frame
from cv_pipeline.rendering import Rendering
from tests.helpers import REPOSITORY, noise, read, save

RGB = np.asarray(noise())
QUICK = "model=light", "model.pretrained=false", "model.width=16", "trainer.max_steps=2"


def tiff(path, values, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    tifffile.imwrite(path, values, **options)
    return path


def pictures(dataset):
    return [np.asarray(sample.read(dataset.root), int) for sample in dataset.samples]


@pytest.mark.parametrize(
    ("values", "options"),
    [
        (RGB.astype(np.uint16) * 16, {"compression": "lzw"}),
        (RGB.astype(np.uint16) * 257, {"byteorder": ">"}),
        (RGB.astype(np.float32) / 255, {}),
        (RGB.astype(np.float64), {"bigtiff": True}),
        (RGB.astype(np.uint16).transpose(2, 0, 1) * 16, {"planarconfig": "separate"}),
        (np.dstack([RGB, np.full((30, 40), 255, np.uint8)]), {}),
    ],
)
def test_deep_colour_is_read_faithfully(tmp_path, values, options):
    assert (
        np.abs(read_image(tiff(tmp_path / "a.tif", values, photometric="rgb", **options)) - RGB.astype(int)).max() <= 1
    )


def test_twelve_bits_in_a_colour_png(tmp_path):
    (tmp_path / "a.png").write_bytes(imagecodecs.png_encode(RGB.astype(np.uint16) * 16))
    assert np.abs(read_image(tmp_path / "a.png") - RGB.astype(int)).max() <= 1


@pytest.mark.parametrize(
    ("count", "axes", "options"),
    [
        (4, (0, 1, 2), {"photometric": "rgb", "extrasamples": ["unassalpha"]}),
        (6, (0, 1, 2), {"photometric": "minisblack", "planarconfig": "contig"}),
        (6, (2, 0, 1), {"photometric": "minisblack", "planarconfig": "separate"}),
        (6, (0, 1, 2), {}),
        (6, (2, 0, 1), {"imagej": True}),
        (6, (2, 0, 1), {"metadata": None}),
    ],
)
def test_bands_are_chosen_and_never_guessed(tmp_path, count, axes, options):
    bands = np.dstack([RGB, RGB // 4])[..., :count]
    path = tiff(tmp_path / "a.tif", bands.transpose(axes), **options)
    with pytest.raises(UnreadableImage, match=rf"has {count} .*data\.bands="):
        read_image(path)
    assert np.array_equal(read_image(path, None, Rendering(bands=(4, 2, 1))), bands[..., [3, 1, 0]])
    with pytest.raises(UnreadableImage, match="no band 7"):
        read_image(path, None, Rendering(bands=(7,)))


@pytest.mark.parametrize("mode", ["RGB", "L", "P"])
def test_a_page_is_chosen(tmp_path, mode):
    first, second = (noise(seed=seed).convert(mode) for seed in (1, 2))
    path = save(tmp_path / "a.tif", first, save_all=True, append_images=[second])
    with pytest.raises(UnreadableImage, match=r"2 pages.*data\.page="):
        read_header(path)
    assert np.array_equal(read_image(path, None, Rendering(page=2)), second.convert("RGB"))


def test_a_thumbnail_is_no_page_and_a_cut_file_is_named(tmp_path):
    path = save(tmp_path / "a.tif", RGB, save_all=True, append_images=[noise((8, 6))])
    assert np.array_equal(read_image(path), RGB)
    content = tiff(path, RGB.astype(np.uint16), compression="lzw").read_bytes()
    for length in (6, 40, 2000):
        path.write_bytes(content[:length])
        with pytest.raises(UnreadableImage, match=r"a\.tif"):
            read_image(path)


@pytest.mark.parametrize(("dim", "bright", "dtype"), [(500, 8000, np.uint16), (-30, -12, np.float32)])
def test_one_scale_holds_for_the_data_set(tmp_path, dim, bright, dtype):
    for name, level in (("a", dim), ("b", bright)):
        tiff(tmp_path / name / "1.tif", np.random.default_rng(0).normal(level, 1, (30, 40)).astype(dtype))
    first, second = pictures(read(tmp_path))
    assert first.mean() < 50 and second.mean() > 200


@pytest.mark.parametrize(
    ("no_data", "rows", "tags"),
    [(-9999, 9, []), (np.nan, 9, []), (-3.4e38, 9, []), (-5, 9, [(42113, "s", 0, "-5", True)]), (1e6, 0, [])],
)
def test_pixels_without_data_do_not_set_the_scale(tmp_path, no_data, rows, tags):
    values = RGB[..., 0].astype(np.float32) / 255
    values[:rows] = values[0, 0] = no_data
    picture = np.asarray(read_image(tiff(tmp_path / "a.tif", values, extratags=tags)), int)
    assert np.abs(picture[9:, :, 0] - RGB[9:, :, 0]).max() <= 1


@pytest.mark.parametrize(
    ("colours", "background"), [(("white", "white"), 0), (("red", "black"), 255), (("white", "black"), 128)]
)
def test_the_background_hides_nothing(tmp_path, colours, background):
    for number, colour in enumerate(colours):
        icon = Image.new("RGBA", (40, 30))
        icon.paste(colour, (5, 5, 20 + number, 20))
        save(tmp_path / f"{'ab'[number]}/1.png", icon)
    assert [picture[0, 0].tolist() for picture in pictures(read(tmp_path))] == [[background] * 3] * 2


def test_the_model_remembers_bands_and_levels(tmp_path, run, refused):
    random, root = np.random.default_rng(0), tmp_path / "set"
    for number in range(16):
        values = random.integers(0, (900, 3000)[number % 2], (30, 40, 5), np.uint16)
        path = tiff(root / "ab"[number % 2] / f"{number}.tif", values, photometric="minisblack", planarconfig="contig")
        if number == 0:
            dim, dim_path = values, path
    assert "data.bands=" in refused("train", f"data.root={root}")
    weights = run("train", f"data.root={root}", "data.bands=[5,1,2]", *QUICK).folder / "model.safetensors"
    model = cv_pipeline.load(weights)
    assert model.card.rendering == Rendering(levels=(0, 4095), bands=(5, 1, 2))
    as_8_bits = np.rint(dim * (255 / 4095)).astype(np.uint8)
    from_file, from_array, expected, other = model.predict([dim_path, dim, as_8_bits, dim * 4])
    assert from_file.scores == from_array.scores == expected.scores != other.scores
    run("evaluate", f"data.root={root}", f"weights={weights}")


@pytest.mark.parametrize(
    ("values", "data"),
    [
        (np.dstack([RGB, RGB[..., 0]]), {"background": "black"}),
        (RGB[..., 0] - np.float32(300), {"levels": [-280, -70]}),
        (np.dstack([RGB, RGB // 2]).astype(np.uint16) * 9, {"levels": [0, 2047], "bands": [5, 1]}),
    ],
)
def test_the_conversion_in_the_docs_is_the_models_own(values, data):
    snippet = re.findall(r"```python\n(.*?)```", (REPOSITORY / "docs/export.md").read_text(), re.DOTALL)[1]
    exec(snippet, variables := {"np": np, "Image": Image})
    theirs = variables["to_rgb"](values, dict.fromkeys(["levels", "bands", "background"]) | data)
    assert np.abs(np.asarray(theirs, int) - read_frame(values, Rendering.of(data)).picture).max() <= 1


def test_a_classifier_of_boxes_converts_the_image_in_its_own_way():
    fixtures = REPOSITORY / "tests/fixtures"
    detector = cv_pipeline.load(fixtures / "release-0.1/runs/detection/model.safetensors")
    plain = cv_pipeline.load(fixtures / "format-2/two-classes/model.safetensors")
    card = replace(plain.card, data={"bands": [3, 2, 1]})
    swapping = cv_pipeline.Model(Predictor(card, plain._predictor.backend))
    photo = read_image(min((fixtures / "images").iterdir()))
    [found] = detector.predict(photo, threshold=0, classifier=swapping)
    x0, y0, x1, y1 = found.boxes[0].box
    crop = photo.crop((math.floor(x0), math.floor(y0), math.ceil(x1), math.ceil(y1)))
    swapped, unswapped = (model.predict(crop)[0].scores[found.boxes[0].label] for model in (swapping, plain))
    assert found.boxes[0].label_score == pytest.approx(swapped, abs=2e-6) != unswapped


def test_released_models_keep_their_own_preprocessing(tmp_path):
    rendering = read_card(REPOSITORY / "tests/fixtures/release-0.1/runs/detection/model.safetensors").rendering
    four_bands = save(tmp_path / "a.tif", Image.new("RGBA", (4, 4), (50, 100, 150, 20)))
    assert read_image(four_bands, None, rendering).getpixel((0, 0)) == (239, 243, 247)
    deep = save(tmp_path / "a.png", np.full((4, 4), 500, np.uint16))
    assert read_image(deep, None, rendering).getpixel((0, 0)) == (31, 31, 31)


@pytest.mark.parametrize("option", ["data.levels=[9,1]", "data.levels=wide", "data.bands=[1,2,3,4]", "data.page=0"])
def test_bad_options_are_named(tiny, refused, option):
    assert option.partition("=")[0] in refused("inspect", f"data.root={tiny['classification']}", option)


def test_heic_is_read_through_the_users_plugin_or_else_stops_the_run(tmp_path, monkeypatch, refused):
    for number in range(40):
        save(tmp_path / "ab"[number % 2] / f"{number}.jpg")
    (tmp_path / "a/IMG.HEIC").write_bytes(b"\0\0\0\x18ftypheic" + bytes(40))
    monkeypatch.setattr("cv_pipeline.images.find_spec", lambda name: None)
    assert "pip install pillow-heif" in refused("train", f"data.root={tmp_path}")

    def register():
        monkeypatch.setitem(Image.OPEN, "HEIF", (lambda *_: noise((12, 10)), lambda start: start[8:12] == b"heic"))

    monkeypatch.setitem(sys.modules, "pillow_heif", types.SimpleNamespace(register_heif_opener=register))
    monkeypatch.setattr("cv_pipeline.images.find_spec", sys.modules.get)
    assert read_header(tmp_path / "a/IMG.HEIC").size == (12, 10)
