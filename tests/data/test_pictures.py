import numpy as np
import pytest
from PIL import Image

from gcm_ray.data.formats import pictures
from gcm_ray.errors import UserError

GREY = np.arange(0, 240, 10, dtype=np.uint8).reshape(4, 6)


def rotated_by_exif(path):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(np.rot90(GREY)).save(path, exif=exif)


@pytest.mark.parametrize(
    "save",
    [
        *(Image.fromarray(GREY).convert(mode).save for mode in ("L", "RGB", "RGBA", "P", "LA")),
        Image.fromarray(GREY.astype(np.uint16) * 257).save,
        rotated_by_exif,
    ],
)
def test_any_mode_or_rotation_gives_what_a_viewer_shows(tmp_path, save):
    save(tmp_path / "a.png")
    np.testing.assert_array_equal(pictures.open_image(tmp_path / "a.png", 4), np.dstack([GREY] * 3))


def test_transparency_is_white(tmp_path):
    Image.new("RGBA", (2, 2), (9, 9, 9, 0)).save(tmp_path / "a.png")
    assert np.asarray(pictures.open_image(tmp_path / "a.png", 2)).min() == 255


def test_only_images_are_found(tmp_path):
    for name in (
        "b/1.JPG",
        "a/x/2.png",
        ".DS_Store",
        "a/._2.png",
        "a/Thumbs.db",
        "__MACOSX/a/3.png",
    ):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    assert pictures.find_images(tmp_path) == [tmp_path / "a/x/2.png", tmp_path / "b/1.JPG"]


def test_a_cut_off_or_huge_image_is_named(tmp_path):
    noise = np.random.default_rng(0).integers(0, 256, (64, 64), dtype=np.uint8)
    Image.fromarray(noise).save(path := tmp_path / "a.jpg")
    path.write_bytes(path.read_bytes()[:1500])
    with pytest.raises(UserError, match=r"a\.jpg: .*cut-off download"):
        pictures.resized([path], 8, 8, grey=True)
    for side in (11_000, 90_000):
        (path := tmp_path / "b.pgm").write_bytes(f"P5 {side} {side} 255 ".encode())
        with pytest.raises(UserError, match="over 120 megapixels"):
            pictures.resized([path], 8, 8, grey=True)
