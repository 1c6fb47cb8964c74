"""Fetches, builds and checks data sets."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from gcm_ray.errors import UserError, suggest

if TYPE_CHECKING:
    from gcm_ray.data.backbones.extraction import Extractor
    from gcm_ray.data.check import Findings


def fetch_data(names: Sequence[str], *, data_root: str | Path | None = None) -> Path:
    """Download the built-in data sets that are missing. Returns the data root."""
    from gcm_ray.data.sources import resolve_data_root
    from gcm_ray.tasks import built_in_data

    root, known = resolve_data_root(data_root), built_in_data()
    for name in (name for name in names if name not in known):
        raise UserError(f"{name!r} is not built in: {suggest(name, known)}")
    for name in names:
        known[name].built_in[name](name, root).load()
    return root


def build_data(
    images: str | Path,
    out: str | Path,
    *,
    attributes: str | Path | None = None,
    from_names: bool = False,
    prompt: str | None = None,
    labels: str | Path | None = None,
    label_column: str | None = None,
    file_column: str | None = None,
    group_column: str | None = None,
    classes: str | Path | None = None,
    backbone: str | None = None,
    unseen: Sequence[str | Path] = (),
    unseen_share: float | None = None,
    image_size: int | None = None,
    keep_columns: Sequence[str] = (),
    seed: int = 0,
    address: str | None = None,
    data_root: str | Path | None = None,
) -> "Findings":
    """Writes a data set and checks it: zero-shot with `attributes` or `from_names`, or open-set."""
    from gcm_ray.data.formats import limits, pictures
    from gcm_ray.data.user import build, open_set, zero_shot
    from gcm_ray.data.user.class_list import ClassList
    from gcm_ray.data.user.feature_table import Expected
    from gcm_ray.data.user.features import FeatureMaker
    from gcm_ray.data.user.prompts import checked_template
    from gcm_ray.data.user.reading import read_items
    from gcm_ray.data.user.splitting import Choices

    if prompt is not None and not from_names:
        raise UserError("--prompt is for class names: add --from-names, or drop it.")
    template = checked_template(prompt) if from_names else ""
    named = [unseen] if isinstance(unseen, str | Path) else unseen
    choices, out = Choices([*map(str, named)], unseen_share, seed), Path(out)
    build.check_destination(out)
    limits.check_file_size(Path(images))
    listed = ClassList.read(Path(classes)) if classes else None
    options = collect_column_options(label=label_column, file=file_column, group=group_column)
    expected = Expected(keep=keep_columns, options=options)
    given = read_items(Path(images), Path(labels) if labels else None, expected)
    items, is_zero_shot = build.labelled(given, listed), attributes is not None or from_names
    if not is_zero_shot:
        items.check_kept(keep_columns)
        if listed and items.labels == given.labels:
            raise UserError(f"--classes: the labels are not numbers of {classes}'s lines. Drop it.")
    may_keep_pixels = items.has_images and not (is_zero_shot or backbone)
    keeps_pixels = may_keep_pixels and (image_size is not None or pictures.are_small(items.images))
    if address and (keeps_pixels or not items.has_images):
        raise UserError("--address spreads a backbone's work, and this build has none. Drop it.")
    if keeps_pixels:
        notes = open_set.build_on_pixels(items, image_size, choices, out)
    else:
        where = extractor(data_root, address)
        maker = FeatureMaker(items, where, backbone, image_size, reads_text=from_names)
        if is_zero_shot:
            table = None if attributes is None else Path(attributes)
            sources = zero_shot.ClassSources(table, template, listed, keep_columns)
            notes = zero_shot.build_zero_shot(items, maker, sources, choices, out)
        else:
            notes = open_set.build_on_features(items, maker, choices, out)
        del maker
    del given, items  # Checking loads the data again.
    findings = check_data(out)
    return replace(findings, facts=[*findings.facts, *notes])


def collect_column_options(**names: str | None) -> dict[str, str]:
    """Return the column names that were provided, by role."""
    return {role: name for role, name in names.items() if name is not None}


def extractor(data_root: str | Path | None, address: str | None = None) -> "Extractor":
    from gcm_ray.data.backbones.extraction import Extractor

    if address in (None, "none"):
        return Extractor(data_root)
    from gcm_ray.sweeping.on_ray.extraction import on_cluster

    return Extractor(data_root, partial(on_cluster, address))


def check_data(
    data: str | Path,
    *,
    features: str | None = None,
    splits: str | None = None,
    data_root: str | Path | None = None,
) -> "Findings":
    """Examines a folder, an .npz file or a built-in name. One that cannot load raises an error."""
    from gcm_ray.data.formats.detection import source_at
    from gcm_ray.data.sources import resolve_data_root
    from gcm_ray.tasks import all_tasks, built_in_data

    if source := source_at(Path(data), features, splits):
        task = next(task for task in all_tasks() if isinstance(source, task.stored_as))
    elif isinstance(data, str) and data in built_in_data():
        task = built_in_data()[data]
        source = task.built_in[data](data, resolve_data_root(data_root))
    elif Path(data).is_dir():
        problem = "has neither att_splits.mat nor images.npz"
        raise UserError(f"{data}: {problem}. `gcm-ray data build` makes a data set from images.")
    else:
        fix = suggest(Path(data).name, built_in_data())
        raise UserError(f"{data} does not exist: give a path, or {fix}")
    findings = task.examine(dataset := source.load(), source)
    try:
        for seen in [split.seen for split in source.class_splits()] or [()]:
            task.validation_fold(dataset.development, 0, seen)
    except UserError as error:
        findings.problems.append(str(error).rstrip("."))
    findings.facts.extend(findings.remarks)
    return findings
