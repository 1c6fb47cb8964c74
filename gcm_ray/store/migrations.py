"""Turns an older release's records and checkpoints into today's. Nothing else does.

Files are migrated as they are read, and never rewritten. To change a format, raise its number and
add a step from the number before. A new field of a record needs only a default.
"""

import json
from collections.abc import Callable, Mapping
from dataclasses import MISSING, fields
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from gcm_ray.errors import UserError
from gcm_ray.store.folder import Folder
from gcm_ray.store.records import FORMAT_VERSION, Record, ResultRecord, json_fields, schema_of

MODEL_FORMAT = 3

Config = dict[str, Any]


def _records_from_1(table: pa.Table) -> pa.Table:
    if "task" in table.column_names:  # Of studies. An open-set one is only a part of rows.
        is_row = pc.or_(pc.equal(table["task"], "zsl"), pc.not_equal(table["parts"], "{}"))
        return table.append_column("is_row", is_row)
    return table.rename_columns([{"rungs": "pruning_scores"}.get(n, n) for n in table.column_names])


class _Same(NamedTuple):
    """Stands for the value of an older parameter."""

    name: str


def _with_params(**values: object) -> Callable[[Config], Config]:
    def step(config: Config) -> Config:
        old = config["params"]
        new = {n: old.get(v.name) if isinstance(v, _Same) else v for n, v in values.items()}
        return config | {"params": old | new}

    return step


_NO_TRANSFER = {"transfer_weight": 0.0, "transfer_sharpness": 0.5, "transfer_temperature": 0.1}
_NO_PROMPT = {"prompted": False, "prompt_weight": 0.3}
# Tensors that format 1 lacks. As a new model has them, they change no verdict.
_LATER_TENSORS = ("score_scales", "seen_means", "attributes", "guess_images", "certainty")
_ADDED_IN_FORMAT_2: Config = {
    "parts": [],
    "tested_classes": [],
    "inputs": {},
    "has_code": False,
    "seen_margins": [],
}
_ADDED_IN_FORMAT_3: Config = {"has_placeholder": False, "split_id": "", "adaptations": []}
# By the format that a step starts from.
RECORD_STEPS: dict[int, Callable[[pa.Table], pa.Table]] = {1: _records_from_1}
MODEL_STEPS: dict[int, Callable[[Config], Config]] = {
    1: lambda config: _ADDED_IN_FORMAT_2 | config | {"weights_format": 1},
    2: lambda config: _ADDED_IN_FORMAT_3 | {"weights_format": 2} | config,
}
# By task, method and the version that a step starts from. A step gives a new parameter the value
# that the older code behaved as. A version without a step cannot be opened.
METHOD_STEPS: dict[tuple[str, str, int], Callable[[Config], Config]] = {
    ("zsl", "gaussian", 1): _with_params(components=0, **_NO_PROMPT),
    ("zsl", "gcm-cf", 2): _with_params(
        z_groups=0, **_NO_TRANSFER, **_NO_PROMPT, seen_batch_size=_Same("synthetic_per_class")
    ),
    ("zsl", "tf-vaegan", 2): _with_params(seen_batch_size=_Same("synthetic_per_class")),
    ("zsl", "lisgan", 1): _with_params(
        soul_mean_ratio=1.0,
        soul_draws=3,
        teacher_epochs=_Same("classifier_epochs"),
        classifier_batch_size=_Same("synthetic_per_class"),
    ),
    ("zsl", "cada-vae", 1): _with_params(
        **dict.fromkeys(("uneven_widths", "xavier", "amsgrad"), False),
        latents_per_seen_class=0,
        classifier_batch_size=128,
    ),
    ("zsl", "relation-net", 1): _with_params(
        attribute_width=1.0, attribute_decay=0.0, halving_epochs=0
    ),
    ("osr", "softmax", 2): _with_params(by_class=False),
    ("osr", "openmax", 2): _with_params(by_class=False),
}
# These take precedence for a method that reads features, and is versioned apart from pixels.
FEATURE_METHOD_STEPS: dict[tuple[str, str, int], Callable[[Config], Config]] = {
    ("osr", "gcm-cf", 1): _with_params(divide_by_norm=False),
    ("osr", "relative-mahalanobis", 1): _with_params(divide_by_norm=False),
    **{
        ("osr", name, 1): _with_params()
        for name in ("softmax", "max-logit", "energy", "openmax", "mahalanobis", "knn")
    },
}


def _newer(where: object) -> UserError:
    return UserError(f"{where} was written by a newer gcm-ray. Upgrade this one.")


def migrate_records(kind: type[Record], table: pa.Table, where: object) -> pa.Table:
    """Records of one format, with today's columns. Raises KeyError if they cannot be ours."""
    if len(table) and (stored := table["format"][0].as_py()) != FORMAT_VERSION:
        if stored > FORMAT_VERSION:
            raise _newer(where)
        for number in range(stored, FORMAT_VERSION):
            table = RECORD_STEPS[number](table)
        table = table.drop_columns("format").add_column(
            0, "format", [[FORMAT_VERSION] * len(table)]
        )
    schema, present = schema_of(kind), set(table.schema.names)
    for field in (field for field in fields(kind) if field.name not in present):
        if field.default is MISSING and field.default_factory is MISSING:
            raise KeyError(field.name)
        value = field.default if field.default_factory is MISSING else field.default_factory()
        value = json.dumps(value) if field.name in json_fields(kind) else value
        cell = pa.scalar(value, schema.field(field.name).type)
        table = table.append_column(field.name, pa.repeat(cell, len(table)))
    return table


def versions_of(run: Folder, record: ResultRecord) -> dict[str, str]:
    """Format 1 kept them in the study's record of the same attempt. Empty if that is gone."""
    if record.versions:
        return record.versions
    try:
        study = run.read_table(f"records/studies/{record.study}.{record.attempt:04d}.parquet")
    except (OSError, pa.ArrowException):
        return {}
    return dict(json.loads(study["versions"][0].as_py()))


def migrate_model(config: Config, where: object) -> Config:
    """Returns the content of a `model.json` in today's format."""
    if config["format"] > MODEL_FORMAT:
        raise _newer(where)
    for number in range(config["format"], MODEL_FORMAT):
        config = MODEL_STEPS[number](config)
    return config | {"format": MODEL_FORMAT}


def migrate_weights(
    weights: dict[str, Any], expected: Mapping[str, Any], config: Config
) -> dict[str, Any]:
    """Returns a checkpoint's tensors in today's format.

    Args:
        weights: The stored tensors, by name.
        expected: The state dict of a new model of the same method.
        config: The checkpoint's `model.json`, as `migrate_model` returns it.
    """
    stored_format = config.get("weights_format", MODEL_FORMAT)
    if stored_format == 1:
        return _migrate_weights_from_1(weights, expected)
    margins = weights.get("/seen_sample/margins")
    if stored_format == 2 and margins is not None:
        return weights | {"/seen_sample/weights": margins.new_ones(len(margins))}
    return weights


def _migrate_weights_from_1(weights: dict[str, Any], expected: Mapping[str, Any]) -> dict[str, Any]:
    """A ladder's tests were not yet under `rejection`, and `tf-vaegan` kept a constant β."""
    migrated = {n: t for n, t in expected.items() if n.rpartition(".")[2] in _LATER_TENSORS}
    for name, tensor in weights.items():
        if name not in expected and f"rejection.{name}" in expected:
            migrated[f"rejection.{name}"] = tensor
        elif name != "beta" or name in expected:
            migrated[name] = tensor
    return migrated


def migrate_method(config: Config, version: int, where: object) -> Config:
    """Returns the content of a `model.json` for today's `version` of its method."""
    if config["method_version"] > version:
        raise UserError(
            f"{where} holds version {config['method_version']} of {config['method']}, and this "
            f"gcm-ray has version {version}. Upgrade it."
        )
    steps = METHOD_STEPS
    if config.get("reads") == "features":
        steps = METHOD_STEPS | FEATURE_METHOD_STEPS
    for number in range(config["method_version"], version):
        if (step := steps.get((config["task"], config["method"], number))) is None:
            problem = f"holds version {number} of {config['method']}, which this gcm-ray cannot run"
            raise UserError(f"{where} {problem}. Train it again.")
        config = step(config)
    return config | {"method_version": version}
