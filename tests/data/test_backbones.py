"""Extraction and its cache, with real networks of timm's and open_clip's."""

import json
import shutil
import sys
from dataclasses import replace

import numpy as np
import pytest
import timm
import torch
from PIL import Image
from timm.models.vision_transformer import VisionTransformer

import gcm_ray
from gcm_ray import UserError
from gcm_ray.data.backbones import choosing
from gcm_ray.data.backbones.choosing import OPEN_CLIP, choose_backbone
from gcm_ray.data.backbones.extraction import Extractor, in_this_process, load_backbone
from gcm_ray.data.formats import pictures
from gcm_ray.data.formats.detection import source_at
from tests.backbones import write_timm_backbone
from tests.helpers import write_image_folders


@pytest.fixture
def files(tmp_path):
    return pictures.find_images(write_image_folders(tmp_path / "images"))


@pytest.fixture(scope="module")
def backbone(timm_folder):
    return load_backbone(choose_backbone(str(timm_folder)))


class Counting:
    def __init__(self, stop_after=None):
        self.images, self.stop_after = 0, stop_after

    def __call__(self, backbone, images):
        for places, features in in_this_process(backbone, images):
            if self.images == self.stop_after:
                raise KeyboardInterrupt
            self.images += len(places)
            yield places, features


def load_legacy_backbone(name, library="timm"):
    return load_backbone(replace(choose_backbone(str(name), library), transform={}))


def test_legacy_transform_matches_timm(timm_folder, files):
    backbone = load_legacy_backbone(timm_folder)
    network = timm.create_model(f"local-dir:{timm_folder}", pretrained=True, num_classes=0).eval()
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(network))
    with torch.no_grad():
        expected = network(torch.stack([transform(Image.open(file)) for file in files]))
    np.testing.assert_allclose(Extractor().extract(backbone, files).features, expected, atol=1e-4)


def test_legacy_transform_and_text_vectors_match_open_clip(image_text_folder, files):
    import open_clip

    model, transform = open_clip.create_model_from_pretrained(
        name := f"local-dir:{image_text_folder}"
    )
    with torch.no_grad():
        images = model.eval().encode_image(
            torch.stack([transform(Image.open(f)) for f in files]), True
        )
        texts = model.encode_text(open_clip.get_tokenizer(name)(prompts := [*"abcdefghij"]), True)
    ours = load_legacy_backbone(image_text_folder)
    np.testing.assert_allclose(Extractor().extract(ours, files).features, images, atol=1e-5)
    np.testing.assert_allclose(ours.text_vectors(prompts), texts, atol=1e-5)


def test_no_image_meets_the_network_twice(backbone, files, tmp_path):
    with pytest.raises(KeyboardInterrupt):
        Extractor(compute=Counting(stop_after=16)).extract(backbone, files[:40])
    moved = shutil.copytree(tmp_path / "images", tmp_path / "moved")
    both = [*files, *pictures.find_images(moved)]
    features, notes = Extractor(compute=(counter := Counting())).extract(backbone, both)
    assert (counter.images, notes) == (32, ["Took the features of 16 images from the cache."])
    np.testing.assert_array_equal(features[:48], features[48:])
    fresh = Extractor(tmp_path / "another root").extract(backbone, files).features
    np.testing.assert_allclose(features[:48], fresh, atol=1e-5)


def test_other_content_weights_or_size_are_not_taken_from_the_cache(files, tmp_path):
    def computed(side=None):
        backbone = load_backbone(choose_backbone(str(tmp_path / "net"), side=side))
        Extractor(compute=(counter := Counting())).extract(backbone, files[:3])
        return counter.images

    write_timm_backbone(tmp_path / "net")
    assert [computed(), computed(), computed(side=64)] == [3, 0, 3]
    shutil.copy(files[9], files[0])
    assert computed() == 1
    write_timm_backbone(tmp_path / "net", seed=1)
    assert computed() == 3


@pytest.mark.parametrize("fault", ["damaged", "not a folder"])
def test_a_cache_that_fails_is_named_and_changes_no_feature(backbone, files, tmp_path, fault):
    expected = Extractor(root := tmp_path / "root").extract(backbone, files).features
    if fault == "damaged":
        next(root.glob("features/*")).write_bytes(b"cut off" * 999)
    features, (note,) = Extractor(root if fault == "damaged" else files[0]).extract(backbone, files)
    assert "were not cached" in note
    np.testing.assert_array_equal(features, expected)


def test_equal_weights_with_other_hyperparameters_do_not_share_a_cache(files, tmp_path):
    def extract(name, **model_args):
        directory = write_timm_backbone(tmp_path / name, **model_args)
        backbone = load_backbone(choose_backbone(str(directory)))
        assert backbone.inputs.weights == weights_digest
        return Extractor().extract(backbone, files[:2])

    reference = load_backbone(choose_backbone(str(write_timm_backbone(tmp_path / "reference"))))
    weights_digest = reference.inputs.weights
    Extractor().extract(reference, files[:2])
    assert extract("copy").notes == ["Took the features of 2 images from the cache."]
    assert extract("pooling", global_pool="avg", fc_norm=False).notes == []
    assert extract("activation", act_layer="relu").notes == []
    assert extract("heads", num_heads=4).notes == []


def test_a_corrupt_cache_row_is_extracted_again(backbone, files, tmp_path):
    expected = Extractor(tmp_path).extract(backbone, files[:5]).features
    (path,) = tmp_path.glob("features/*")
    row = expected[2].tobytes()
    path.write_bytes(path.read_bytes().replace(row, row[:64] + bytes(64) + row[128:]))
    features, notes = Extractor(tmp_path).extract(backbone, files[:5])
    np.testing.assert_allclose(features, expected, atol=1e-5)
    assert notes[1] == "Extracted 1 images again: their cache rows were corrupt."
    _, notes = Extractor(tmp_path).extract(backbone, files[:5])
    assert notes == ["Took the features of 5 images from the cache."]


def test_a_batch_is_halved_until_it_fits_the_gpu_memory(backbone, timm_folder, files, tmp_path):
    expected = Extractor().extract(backbone, files[:11]).features
    limited = load_backbone(choose_backbone(str(timm_folder)))
    failed_sizes = []

    def limit_memory(module, arguments):
        if isinstance(module, VisionTransformer) and len(arguments[0]) > capacity:
            failed_sizes.append(len(arguments[0]))
            raise torch.cuda.OutOfMemoryError

    with torch.nn.modules.module.register_module_forward_pre_hook(limit_memory):
        capacity = 3
        features = Extractor(tmp_path / "empty").extract(limited, files[:11]).features
        assert failed_sizes == [8, 4]
        capacity = 0
        with pytest.raises(UserError, match="One image exceeds the GPU's free memory"):
            Extractor().extract(limited, files[11:])
    np.testing.assert_allclose(features, expected, atol=1e-5)


def test_open_clip_weights_get_quick_gelu_unless_the_transform_is_legacy(
    image_text_folder, files, monkeypatch
):
    import open_clip

    config = json.loads((image_text_folder / "open_clip_config.json").read_text())["model_cfg"]
    weights = str(image_text_folder / "open_clip_model.safetensors")
    tag = open_clip.get_pretrained_cfg("ViT-B-32", "openai") | {"file": weights}
    monkeypatch.setitem(open_clip.factory._MODEL_CONFIGS, "tiny", config)
    monkeypatch.setitem(open_clip.pretrained._PRETRAINED, "tiny", {"openai": tag})
    backbones = {
        True: load_backbone(choose_backbone("tiny.openai", OPEN_CLIP)),
        False: load_legacy_backbone("tiny.openai", OPEN_CLIP),
    }
    image = Image.open(files[0]).resize((32, 32))
    for quick_gelu, backbone in backbones.items():
        model, transform = open_clip.create_model_from_pretrained(
            f"local-dir:{image_text_folder}", force_quick_gelu=quick_gelu
        )
        with torch.no_grad():
            expected = model.eval().encode_image(transform(image)[None], True)
        features = Extractor().extract(backbone, [np.asarray(image)]).features
        np.testing.assert_allclose(features, expected, atol=1e-6)


def test_decoding_runs_only_a_batch_ahead(files):
    decoded = []
    batches = pictures.in_batches(files, 8, decoded.append, size=4)
    next(batches)
    batches.close()
    assert len(decoded) == 8


def test_photographs_get_a_backbone_and_small_pictures_keep_their_pixels(
    timm_folder, tmp_path, monkeypatch
):
    monkeypatch.setitem(choosing.DEFAULTS, "timm", f"local-dir:{timm_folder}")
    small = write_image_folders(tmp_path / "small")
    large = write_image_folders(tmp_path / "large", size=(70, 90))
    cases = [
        (small, {}, (3, 32, 32)),
        (large, {}, (64,)),
        (large, {"image_size": 16}, (3, 16, 16)),
        (small, {"backbone": str(timm_folder), "image_size": 32}, (64,)),
    ]
    for number, (images, options, shape) in enumerate(cases):
        facts = gcm_ray.build_data(images, out := tmp_path / str(number), **options).facts
        assert source_at(out).load().test.features.shape[1:] == shape
    assert any("from tiny-vit at 32 pixels" in fact for fact in facts)
    assert not any(str(timm_folder) in fact for fact in facts)


@pytest.mark.parametrize("is_zero_shot", [False, True])
def test_a_rebuild_from_features_keeps_the_backbone_and_the_users_split(
    image_text_folder, tmp_path, is_zero_shot
):
    write_image_folders(tmp_path / "images/train")
    write_image_folders(tmp_path / "images/test", per_class=3, seed=1)
    options = {"backbone": str(image_text_folder), "from_names": is_zero_shot}
    gcm_ray.build_data(tmp_path / "images", tmp_path / "first", **options, unseen="Class_0")
    file = tmp_path / "first" / ("res101.mat" if is_zero_shot else "images.npz")
    gcm_ray.build_data(file, tmp_path / "second", from_names=not is_zero_shot, unseen="Class_1")
    first, second = (source_at(tmp_path / name).load() for name in ("first", "second"))
    assert second.development.inputs.weights == first.development.inputs.weights != ""
    assert second.development.has_texts != is_zero_shot
    tested = second.image_names[len(second.development.samples.labels) :]
    tested = tested[: len(second.test.labels)]  # Any unused images follow.
    assert len(tested) == 18
    assert all(name.startswith("test/") for name in tested)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"backbone": "resnet81"}, "timm has no backbone 'resnet81': did you mean"),
        ({"backbone": "./absent"}, "is not a backbone's folder"),
        ({"backbone": "resnet18", "image_size": 4}, "from 16 to 1024"),
        ({"backbone": "ViT-B-32", "from_names": True}, "open_clip has no image-text model"),
        ({"backbone": "timm", "from_names": True}, "tiny-vit reads no text"),
        ({"backbone": "joint", "image_size": 64}, "takes only 32 pixels"),
        ({"backbone": "joint", "from_names": True, "prompt": "a bird"}, "mark the name's place"),
    ],
)
def test_a_backbone_that_will_not_do_is_refused(
    files, timm_folder, image_text_folder, tmp_path, options, message
):
    folders = {"timm": str(timm_folder), "joint": str(image_text_folder)}
    options |= {"backbone": folders.get(options["backbone"], options["backbone"])}
    with pytest.raises(UserError, match=message):
        gcm_ray.build_data(tmp_path / "images", tmp_path / "out", **options)
    assert not (tmp_path / "out").exists()


def test_a_folder_of_another_library_is_named(tmp_path):
    (tmp_path / "config.json").write_text('{"model_type": "dinov2"}')
    with pytest.raises(UserError, match=r"lacks 'architecture'\. It must be saved for timm"):
        load_backbone(choose_backbone(str(tmp_path)))


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "open_clip", None)
    with pytest.raises(UserError, match=r"needs open_clip: pip install '\.\[names\]'"):
        load_backbone(choose_backbone(None, OPEN_CLIP))


def test_a_missing_tokenizer_is_named_before_any_image_is_extracted(
    files, image_text_folder, tmp_path, monkeypatch
):
    monkeypatch.setitem(sys.modules, "transformers", None)
    folder = shutil.copytree(image_text_folder, tmp_path / "joint")
    config = json.loads((path := folder / "open_clip_config.json").read_text())
    config["model_cfg"]["text_cfg"]["hf_tokenizer_name"] = "its own"
    path.write_text(json.dumps(config))
    with pytest.raises(UserError, match=r"needs transformers: pip install '\.\[names\]'"):
        gcm_ray.build_data(
            tmp_path / "images", tmp_path / "out", backbone=str(folder), from_names=True
        )
    assert not any((tmp_path / "data").rglob("*"))


def test_a_log_says_that_an_extraction_has_begun(backbone, files, capsys):
    def first_look(*work):
        assert f"Extracting the features of {len(files)} images" in capsys.readouterr().err
        return in_this_process(*work)

    assert len(Extractor(compute=first_look).extract(backbone, files).features) == len(files)


def test_a_damaged_image_is_named(backbone, files):
    files[20].write_bytes(files[20].read_bytes()[:90])
    with pytest.raises(UserError, match=r"Class_2/4\.png"):
        Extractor().extract(backbone, files)
