"""Writes a new checkpoint from an old one, which stays as it is."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

from gcm_ray.data.backbones.extraction import Extractor
from gcm_ray.data.names import some
from gcm_ray.errors import UserError
from gcm_ray.inference import new_classes
from gcm_ray.inference.classifier import Classifier
from gcm_ray.inference.judging import chunks_of
from gcm_ray.inference.model import CODE_FILE, CONFIG_FILE, Model, config_file, read_config
from gcm_ray.inference.model_input import Place
from gcm_ray.methods.adapting import check_takes_classes, check_takes_unlabelled, with_unlabelled
from gcm_ray.methods.identity import MethodId
from gcm_ray.store.folder import Folder

_ADDING, _USING = "take new classes", "use unlabelled images"


def adapt_checkpoint(
    checkpoint: Place,
    out: Place,
    extractor: Extractor,
    *,
    attributes: Path | None,
    classes: Path | None,
    unlabelled: Any,
    trust_code: bool,
) -> list[str]:
    """Returns what the user should know. New classes come first, so images can move them too."""
    old, new, adds = Folder.at(checkpoint), Folder.at(out), bool(attributes or classes)
    if not adds and unlabelled is None:
        raise UserError("Give --attributes, --classes or --unlabelled.")
    if Path(out).is_file() or new.entries():
        raise UserError(f"--out: {out} is in use, and would be overwritten. Give a new folder.")
    classifier = Classifier.load(checkpoint, trust_code=trust_code, extractor=extractor)
    config, notes = read_config(old), list[str]()
    both = classifier.gate, classifier.stage_two
    models = {part: m for part, m in zip(config["parts"] or [""], both, strict=False) if m}

    def for_each(doing: str, change: Callable[[Model], Model | None]) -> None:
        for part, model in models.items():
            try:
                models[part] = change(model) or model
            except UserError as reason:
                name = read_config(folder := old / part if part else old)["method"]
                raise UserError(f"{folder}: {name} cannot {doing}: {reason}.") from None

    if unlabelled is not None:  # Before any image is read.
        for_each(_USING, lambda m: check_takes_unlabelled(type(m.method), m.method.params))
    if adds:
        for_each(_ADDING, lambda model: check_takes_classes(model.method))
        added = new_classes.read_new_classes(classifier.input, attributes, classes)
        for_each(_ADDING, lambda model: new_classes.with_classes(model, added))
        notes += [*added.notes, f"Added as unseen, {len(added.names):,}: {some(added.names)}."]
    if unlabelled is not None:
        items = classifier.input.prepared(classifier.input.read(unlabelled))
        classifier.classify(items, classifier.omega, None)  # It refuses what `predict` would.
        assert items.array is not None
        chunks = [*chunks_of(items.array, classifier.gate.method.device)]
        adaptation = f"unlabelled images: {len(items)}"
        for_each(_USING, lambda m: m.with_method(with_unlabelled(m.method, chunks), adaptation))
        notes += [*items.notes, f"Adapted to {len(items):,} images, and used no label."]
        if any(model.has_placeholder for model in models.values()):
            notes.append("The checkpoint has no unseen class, so its predictions do not change.")
    files = {
        f"{part}/{name}".lstrip("/"): content
        for part, model in models.items()
        for name, content in _files(model, old / part if part else old).items()
    }
    if config["parts"]:
        files[CONFIG_FILE] = config_file(**config)
    for name, content in files.items():  # `model.json` is last, so a cut-off copy never opens.
        new.write(name, content)
    return notes


def _files(model: Model, source: Folder) -> dict[str, bytes]:
    config = read_config(source)
    code = source.read(CODE_FILE).decode() if config["has_code"] else ""
    identity = MethodId(config["task"], config["method"], code)
    return replace(model, split_id="").files(identity, config["omega"])
