"""Tiny backbones with random weights, in folders as timm and open_clip save them."""

import json

import safetensors.torch
import torch


def write_timm_backbone(folder, seed=0, architecture="test_vit", **model_args):
    import timm

    torch.manual_seed(seed)
    network = timm.create_model(architecture, **model_args)
    settings = dict(network.pretrained_cfg) | {"architecture": architecture}
    folder.mkdir(parents=True, exist_ok=True)
    config = {"architecture": architecture, "pretrained_cfg": settings, "model_args": model_args}
    (folder / "config.json").write_text(json.dumps(config))
    safetensors.torch.save_model(network, folder / "model.safetensors")
    return folder


def write_image_text_backbone(folder):
    import open_clip

    torch.manual_seed(0)
    vision = {"image_size": 32, "layers": 1, "width": 16, "head_width": 8, "patch_size": 16}
    text = {"context_length": 16, "vocab_size": 49408, "width": 8, "heads": 1, "layers": 1}
    config = {"embed_dim": 12, "vision_cfg": vision, "text_cfg": text}
    folder.mkdir(parents=True)
    (folder / "open_clip_config.json").write_text(json.dumps({"model_cfg": config}))
    safetensors.torch.save_model(open_clip.CLIP(**config), folder / "open_clip_model.safetensors")
    return folder
