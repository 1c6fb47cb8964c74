"""The transform of new data sets, which crops nothing, and the legacy one that it replaces."""

import hashlib
import json
from dataclasses import replace

import numpy as np
import pytest
import timm
import torch
from PIL import Image

from gcm_ray.data.backbones.choosing import choose_backbone
from gcm_ray.data.backbones.extraction import Extractor, load_backbone
from gcm_ray.data.backbones.whole_frame import WholeFrameResize
from gcm_ray.data.dataset import Inputs
from gcm_ray.data.derived import BackboneFeatures
from gcm_ray.data.formats.npz import NpzFile
from tests.backbones import write_timm_backbone


def make_images(*shapes):
    random = np.random.default_rng(0)
    return [random.integers(256, size=(*shape, 3), dtype=np.uint8) for shape in shapes]


@pytest.fixture(scope="module")
def backbones(tmp_path_factory, timm_folder, image_text_folder):
    root = tmp_path_factory.mktemp("backbones")
    swin_args = {"embed_dim": 8, "depths": [1], "num_heads": [1]}
    directories = {
        "vit": timm_folder,
        "cnn": write_timm_backbone(root / "cnn", architecture="test_convnext"),
        "swin": write_timm_backbone(
            root / "swin", architecture="swin_tiny_patch4_window7_224", **swin_args
        ),
        "clip": image_text_folder,
    }
    return {name: load_backbone(choose_backbone(str(path))) for name, path in directories.items()}


def test_size_keeps_the_aspect_ratio_and_the_shorter_side_up_to_twice_the_area():
    resize = WholeFrameResize(224, 224, size_multiple=14, max_area_ratio=2)
    assert resize.compute_size(1) == (224, 224)
    assert resize.compute_size(4 / 3) == (294, 224)
    assert resize.compute_size(1000) == resize.compute_size(8) == (896, 112)
    for aspect_ratio in 2 ** np.random.default_rng(0).uniform(-3, 3, 200):
        width, height = resize.compute_size(aspect_ratio)
        assert width % 14 == height % 14 == 0
        assert width / height == pytest.approx(aspect_ratio, rel=0.1)
        if 1 / 2 <= aspect_ratio <= 2:
            assert min(width, height) == 224
        else:
            assert width * height == pytest.approx(2 * 224**2, rel=0.1)


@pytest.mark.parametrize(
    ("name", "expected_shape"),
    [("vit", (112, 448)), ("cnn", (128, 448)), ("swin", (224, 224)), ("clip", (32, 32))],
)
def test_every_corner_reaches_the_network(backbones, name, expected_shape):
    pixels = np.zeros((100, 400, 3), np.uint8)
    pixels[np.ix_(np.r_[:8, -8:0], np.r_[:24, -24:0])] = 255
    resized = backbones[name].resize_image(Image.fromarray(pixels))
    assert resized.shape[:2] == expected_shape
    assert resized[np.ix_([0, -1], [0, -1])].min() > 200


@pytest.mark.parametrize("name", ["vit", "cnn", "swin", "clip"])
def test_features_depend_on_neither_the_batch_nor_a_reload(backbones, name, tmp_path):
    images = make_images((30, 40), (1, 500), (40, 30), (31, 41), (1, 1), (500, 1))
    together = Extractor().extract(backbones[name], images).features
    reloaded = load_backbone(Inputs.from_json(backbones[name].inputs.to_json()))
    assert reloaded.cache_key == backbones[name].cache_key
    alone = [Extractor(tmp_path).extract(reloaded, [image]).features[0] for image in images]
    np.testing.assert_allclose(together, alone, atol=1e-4)


def test_a_rectangle_matches_timm_at_that_input_size(backbones, timm_folder):
    network = timm.create_model(f"local-dir:{timm_folder}", pretrained=True, num_classes=0).eval()
    config = timm.data.resolve_model_data_config(network)
    network.set_input_size((112, 448))
    transform = timm.data.create_transform(**config | {"input_size": (3, 112, 448), "crop_pct": 1})
    (image,) = make_images((112, 448))
    with torch.no_grad():
        expected = network(transform(Image.fromarray(image))[None])
    features = Extractor().extract(backbones["vit"], [image]).features
    np.testing.assert_allclose(features, expected, atol=1e-4)


def test_a_square_keeps_its_legacy_features_if_that_transform_cropped_nothing(timm_folder):
    inputs = choose_backbone(str(timm_folder), side=64)
    legacy_inputs = replace(inputs, transform={"input_size": [3, 64, 64], "crop_pct": 1.0})
    images = make_images((64, 64), (90, 90))
    expected = Extractor().extract(load_backbone(legacy_inputs), images).features
    features = Extractor().extract(load_backbone(inputs), images).features
    np.testing.assert_allclose(features, expected, atol=1e-5)


def test_a_spec_entry_keeps_the_transform_and_the_origin_that_stored_runs_record(
    timm_folder, tmp_path
):
    images = np.stack(make_images((8, 8), (8, 8)))
    np.savez(tmp_path / "x.npz", x_train=images, y_train=[0, 1], x_test=images, y_test=[0, 1])
    source = NpzFile(tmp_path / "x.npz")
    data = BackboneFeatures(source, choose_backbone(str(timm_folder)).to_json(), tmp_path).load()
    network = timm.create_model(f"local-dir:{timm_folder}")
    transform = timm.data.resolve_model_data_config(network)
    identity = json.dumps([data.development.inputs.weights, transform], sort_keys=True)
    expected_key = hashlib.sha256(identity.encode()).hexdigest()[:16]
    assert data.origin == f"{source.load().fingerprint} {expected_key}"


def test_a_12_bit_file_gives_the_features_of_its_8_bit_copy(backbones, tmp_path):
    gray = make_images((20, 30))[0][..., 0]
    Image.fromarray(gray * np.uint16(16)).save(tmp_path / "12-bit.tif")
    features = Extractor().extract(backbones["vit"], [tmp_path / "12-bit.tif", gray]).features
    np.testing.assert_allclose(features[0], features[1], atol=1e-5)
