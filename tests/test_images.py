import numpy as np
import pytest
import torch
from PIL import Image, ImageOps

from cv_pipeline.images import UnreadableImage, read_header, read_image
from cv_pipeline.resizing import PAD_GREY, Resize
from tests.helpers import exif, noise, save, write

GREY = np.tile(np.arange(0, 256, 4, dtype=np.uint8), (16, 1))


@pytest.mark.parametrize("suffix", ["jpg", "png", "webp", "tiff"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_exif_orientation_gives_the_upright_picture(tmp_path, suffix, orientation):
    path = save(tmp_path / f"a.{suffix}", exif=exif(orientation))
    expected = ImageOps.exif_transpose(Image.open(path))
    assert np.array_equal(read_image(path), expected)
    assert read_header(path).size == ((30, 40) if orientation >= 5 else (40, 30))


@pytest.mark.parametrize("orientation", [0, 9, 200])
def test_invalid_orientation_is_ignored(tmp_path, orientation):
    assert read_image(save(tmp_path / "a.jpg", exif=exif(orientation))).size == (40, 30)


@pytest.mark.parametrize(
    ("name", "image"),
    [
        ("grey.png", Image.fromarray(GREY)),
        ("palette.gif", Image.fromarray(GREY).convert("P")),
        ("cmyk.tiff", Image.fromarray(GREY).convert("CMYK")),
        ("alpha.png", Image.fromarray(GREY).convert("RGBA")),
        ("16.png", Image.fromarray(GREY.astype(np.uint16) * 257)),
        ("12.tiff", Image.fromarray(GREY.astype(np.uint16) * 16)),
        ("float.tiff", Image.fromarray(GREY.astype(np.float32) / 255)),
        ("plain.bmp", Image.fromarray(GREY).convert("RGB")),
    ],
)
def test_every_mode_gives_the_same_8_bit_rgb(tmp_path, name, image):
    mislabelled = save(tmp_path / name, image).rename(tmp_path / "x.JPEG")
    assert np.abs(np.asarray(read_image(mislabelled), int) - GREY[..., None]).max() <= 1


def test_transparent_parts_are_white(tmp_path):
    assert read_image(save(tmp_path / "a.png", Image.new("RGBA", (4, 4)))).getpixel((0, 0)) == (255, 255, 255)


def test_broken_files_are_named(tmp_path):
    truncated = save(tmp_path / "cut.jpg", size=(200, 200))
    truncated.write_bytes(truncated.read_bytes()[:3000])
    for path in (truncated, write(tmp_path / "text.jpg", "hello"), tmp_path / "absent.jpg"):
        with pytest.raises(UnreadableImage, match=path.name):
            read_image(path)


def test_pad_keeps_the_whole_picture_and_crop_its_centre():
    picture = noise((80, 40))
    padded = Resize("pad", 40, 40).image(picture)
    assert np.array_equal(padded[:20], picture.resize((40, 20), Image.Resampling.BILINEAR))
    assert (padded[20:] == PAD_GREY).all()
    assert np.array_equal(Resize("crop", 40, 40).image(picture), np.asarray(picture)[:, 20:60])


def test_masks_resize_like_nearest_exact_and_pad_with_void():
    mask = np.random.default_rng(0).integers(5, size=(35, 63), dtype=np.uint8)
    resized = Resize("pad", 27, 27).mask(mask, 255)
    expected = torch.nn.functional.interpolate(torch.tensor(mask)[None, None], (15, 27), mode="nearest-exact")
    assert np.array_equal(resized[:15], expected[0, 0])
    assert (resized[15:] == 255).all()
