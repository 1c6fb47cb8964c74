"""Image modes, bit depths, formats and directory scans."""

import io
import os
import struct
import zlib

import numpy as np
import pytest
from PIL import Image, ImageOps

import gcm_ray
from gcm_ray.data.formats import pictures
from gcm_ray.data.user.image_folder import read_folder
from gcm_ray.data.user.image_list import read_image_list
from gcm_ray.errors import UserError
from tests.helpers import write_image_folders

GRAY = np.arange(256, dtype=np.uint8).reshape(8, 32)
LOSSLESS_FORMATS = {
    "PNG": ["1", "L", "LA", "P", "RGB", "RGBA", "I;16"],
    "TIFF": ["1", "L", "LA", "P", "PA", "RGB", "RGBA", "CMYK", "LAB", "I;16", "I;16B", "I", "F"],
}


def make_random_image(random, mode):
    size = tuple(random.integers(1, 40, 2).tolist())
    if mode == "F" or mode.startswith("I"):
        values = random.integers(2 ** random.integers(1, 17), size=size)
        dtype = {"F": np.float32, "I": np.int32, "I;16": "<u2", "I;16B": ">u2"}[mode]
        return Image.fromarray(values.astype(dtype))
    image = Image.frombytes(mode, size, random.bytes(4 * size[0] * size[1]))
    if mode.startswith("P"):
        image.putpalette(random.bytes(768))
    return image


def decode_in_memory(image):
    (source,) = read_image_list([image], rescale_depth=True).images
    return pictures.open_image(source, 8)


@pytest.mark.parametrize(
    ("file_format", "mode"),
    [(name, mode) for name, modes in LOSSLESS_FORMATS.items() for mode in modes],
)
def test_an_image_its_bytes_and_its_file_decode_alike(tmp_path, file_format, mode):
    random = np.random.default_rng(0)
    path = tmp_path / "image"
    for _ in range(8):
        image = make_random_image(random, mode)
        image.save(path, file_format)
        expected = pictures.open_image(path, 8)
        assert (expected.mode, expected.size) == ("RGB", image.size)
        with Image.open(path) as opened:
            for source in (image, opened, path.read_bytes(), str(path)):
                np.testing.assert_array_equal(decode_in_memory(source), expected)


@pytest.mark.parametrize("mode", Image.MODES)
def test_every_pillow_mode_decodes(mode):
    image = decode_in_memory(Image.new(mode, (3, 2)))
    assert (image.mode, image.size) == ("RGB", (3, 2))


def test_a_large_jpeg_decodes_like_its_file_unless_it_was_modified(tmp_path):
    path = tmp_path / "large.jpg"
    make_random_image(np.random.default_rng(0), "RGB").resize((160, 120)).save(path)
    expected = pictures.open_image(path, 8)
    assert expected.size == (40, 30)
    for file in (path, io.BytesIO(path.read_bytes())):
        with Image.open(file) as image:
            np.testing.assert_array_equal(decode_in_memory(image), expected)
            image.paste("red", (0, 0, 9, 9))
            np.testing.assert_array_equal(decode_in_memory(image), image)
    with Image.open(path) as image:
        image.load()
    np.testing.assert_array_equal(decode_in_memory(image), expected)


@pytest.mark.parametrize("suffix", [".png", ".tif", ".pgm"])
@pytest.mark.parametrize("depth", [8, 10, 12, 14, 16])
def test_a_16_bit_file_keeps_the_contrast_of_its_sensor(tmp_path, suffix, depth):
    path = tmp_path / f"image{suffix}"
    values = GRAY.astype(np.uint16) << (depth - 8)
    Image.fromarray(values).save(path)
    np.testing.assert_array_equal(pictures.open_image(path, 8).getchannel(0), GRAY)
    legacy = pictures.open_image(path, 8, rescale_depth=False)
    np.testing.assert_array_equal(legacy.getchannel(0), values >> 8)


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        (GRAY // 8 * np.uint16(257), GRAY // 8),  # A dark image, converted from 8 bits.
        (GRAY * np.uint16(4) + 30_000, GRAY),  # A thermal camera's narrow range.
        (GRAY / np.float32(255), GRAY),
    ],
)
def test_other_value_ranges_keep_their_contrast(values, expected):
    np.testing.assert_array_equal(decode_in_memory(Image.fromarray(values)).getchannel(0), expected)


def test_values_that_cannot_be_scaled_are_rejected_with_the_cause():
    with pytest.raises(UserError, match="range from -1000 to -745"):
        decode_in_memory(Image.fromarray(GRAY.astype(np.int32) - 1000))

    def encode_chunk(content):
        return (
            struct.pack(">I", len(content) - 4) + content + struct.pack(">I", zlib.crc32(content))
        )

    header = b"IHDR" + struct.pack(">IIBBBBB", 1, 1, 16, 2, 0, 0, 0)
    pixels = b"IDAT" + zlib.compress(struct.pack(">B3H", 0, 1023, 512, 4))
    png = b"\x89PNG\r\n\x1a\n" + b"".join(map(encode_chunk, [header, pixels, b"IEND"]))
    with pytest.raises(UserError, match="16-bit color channels use at most 12 bits"):
        decode_in_memory(png)


@pytest.mark.parametrize("orientation", range(1, 9))
def test_orientation_applies_even_if_the_exif_block_cannot_be_serialized(tmp_path, orientation):
    def save_jpeg(name, *entries):
        entries = (struct.pack("<HHIHH", 0x0112, 3, 1, orientation, 0), *entries)
        directory = struct.pack("<H", len(entries)) + b"".join(entries) + bytes(4)
        Image.fromarray(GRAY).save(tmp_path / name, exif=b"Exif\0\0II*\0\x08\0\0\0" + directory)
        return tmp_path / name

    with Image.open(save_jpeg("valid.jpg")) as valid:
        expected = ImageOps.exif_transpose(valid).convert("RGB")
    resolution_as_text = struct.pack("<HHI4s", 0x011A, 2, 4, b"abc\0")
    malformed = save_jpeg("malformed.jpg", resolution_as_text)
    np.testing.assert_array_equal(pictures.open_image(malformed, 32), expected)


def test_content_identifies_an_image_and_every_skipped_entry_is_counted(tmp_path):
    formats = {"a/1": "JPEG", "a/2.jpg?w=800": "PNG", "a/3.jp2": "JPEG2000", "b/4.tga": "TGA"}
    formats |= {"b/5.jpe": "JPEG", "b/6.mpo": "MPO", "b/.7.png": "PNG", "_unlabeled/8.png": "PNG"}
    for name, file_format in formats.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        Image.fromarray(GRAY).save(tmp_path / name, file_format)
    (tmp_path / "c").mkdir()
    (tmp_path / "c/notes.txt").write_text("P1 is the first patient")
    (tmp_path / "b/cycle").symlink_to(tmp_path)
    items = read_folder(tmp_path, is_labelled_elsewhere=False)
    assert items.names == list(formats)[:6]
    assert items.labels == list("aaabbb")
    assert pictures.resized(items.files, 4, 4, grey=True).shape == (6, 4, 4)
    assert items.notes == [
        "Skipped files that are not images, 1: c/notes.txt.",
        "Skipped hidden or system files and directories, 1: b/.7.png.",
        "Skipped directories without images, 2: b/cycle, c.",
        "Skipped 1 images without a class, in _unlabeled.",
    ]


@pytest.mark.parametrize(
    "name", ["_unlabeled", "Unlabelled", "train/unlabeled_images", "_unsorted"]
)
def test_an_unlabelled_directory_is_neither_a_class_nor_a_part(tmp_path, name):
    for directory in ("train/sorted", "train/unsorted", "test/sorted", name):
        (tmp_path / directory).mkdir(parents=True)
        (tmp_path / directory / "1.png").touch()
    items = read_folder(tmp_path, is_labelled_elsewhere=False)
    assert items.labels == ["sorted", "sorted", "unsorted"]
    assert items.parts == ["test", "train", "train"]
    assert items.notes == [f"Skipped 1 images without a class, in {name}."]


@pytest.mark.parametrize("uses_backbone", [False, True])
def test_a_build_lists_every_unreadable_file(tmp_path, timm_folder, uses_backbone):
    images = write_image_folders(tmp_path / "images")
    truncated = images / "Class_1/3.png"
    truncated.write_bytes(truncated.read_bytes()[:200])
    (images / "Class_2/empty.jpg").touch()
    (images / "Class_3/missing.jpg").symlink_to("nowhere")
    (images / "Class_4/phone.HEIC").write_bytes(b"\0\0\0\x18ftypheic")
    Image.fromarray(GRAY).save(images / os.fsdecode(b"Class_5/caf\xe9.NEF"), "TIFF")
    backbone = str(timm_folder) if uses_backbone else None
    with pytest.raises(UserError, match="5 of 52 images cannot be read") as raised:
        gcm_ray.build_data(images, tmp_path / "out", backbone=backbone)
    names = ["3.png", "empty.jpg", "missing.jpg", "phone.HEIC", r"caf\xe9.NEF"]
    for name, line in zip(names, str(raised.value).splitlines()[1:], strict=True):
        assert f"/{name}: " in line
    assert not (tmp_path / "out").exists()
