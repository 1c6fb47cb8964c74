"""Saves and loads a trained method with its class names and margin scale."""

import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np
import safetensors.torch
import torch
from numpy.typing import NDArray
from pydantic import ValidationError

from gcm_ray.data.dataset import Form, Inputs
from gcm_ray.data.formats.files import refuse_stand_in, unreadable
from gcm_ray.errors import DivergedError, UserError
from gcm_ray.evaluation.quantiles import get_percentiles
from gcm_ray.inference.judging import Columns, judge
from gcm_ray.inference.ranking import Top
from gcm_ray.methods.base import Method
from gcm_ray.methods.identity import MethodId
from gcm_ray.methods.training_set import Shape
from gcm_ray.models.randomness import seeded_layers
from gcm_ray.store.folder import Folder
from gcm_ray.store.migrations import MODEL_FORMAT, migrate_method, migrate_model, migrate_weights
from gcm_ray.tasks import find_task

WEIGHTS_FILE = "model.safetensors"
CONFIG_FILE = "model.json"
CODE_FILE = "method.py"
_SAMPLE = "/seen_sample/"  # Begins the names of its tensors, as no module's can.


@dataclass(frozen=True)
class Scale:
    """Puts margins in standard deviations of those of seen validation images."""

    mean: float
    std: float

    @classmethod
    def of(cls, margins: NDArray[Any], weights: NDArray[Any] | None = None) -> Self:
        mean = np.average(margins.astype(np.float64), weights=weights)
        variance = np.average(np.square(margins - mean), weights=weights)
        return cls(float(mean), float(np.sqrt(variance)) or 1)

    def standardise(self, margins: NDArray[Any]) -> NDArray[np.float64]:
        standardised = (margins.astype(np.float64) - self.mean) / self.std
        if not np.isfinite(standardised).all():
            raise DivergedError("the margins were not finite")
        return standardised


class SeenSample(NamedTuple):
    """Holds some training images, with the margins that they got when they were held out."""

    features: NDArray[Any]
    margins: NDArray[Any]
    weights: NDArray[Any]  # They give each class the same total.


@dataclass(frozen=True)
class Model:
    """Joins a trained method to its class names, its margin scale and its preprocessing."""

    method: Method[Any]
    class_names: tuple[str, ...]  # In the method's numbering.
    scale: Scale
    inputs: Inputs
    seen_margins: Sequence[float] = ()  # Their percentiles on held-out images, from 0 to 100.
    seen_sample: SeenSample | None = None  # It shows how `adapt` moves those.
    # A zero-shot model that has no unseen class yet ends with one that is never predicted.
    has_placeholder: bool = False
    split_id: str = ""  # Set if it was trained on every split of the data set with this ID.
    adaptations: Sequence[str] = ()  # What has changed it since training, in order.

    @property
    def form(self) -> Form:
        return self.method.reads or find_task(self.method.task).form

    def judge(self, features: NDArray[Any], top: Top | None = None) -> Columns:
        columns = judge(self.method, features, top)
        return columns | {"margin": self.scale.standardise(columns["margin"])}

    def with_method(
        self, method: Method[Any], adaptation: str, new_names: Sequence[str] = ()
    ) -> Self:
        """Returns the model with an adapted `method`, of which only the unseen side may differ.

        `adaptation` is recorded in `model.json`. `new_names` replace any placeholder class.
        """
        new = replace(self, method=method, adaptations=(*self.adaptations, adaptation))
        if new_names:
            names = self.class_names[:-1] if self.has_placeholder else self.class_names
            new = replace(new, class_names=(*names, *new_names), has_placeholder=False)
        if (sample := self.seen_sample) is None:
            return replace(new, seen_margins=())
        after, before = (model.judge(sample.features)["margin"] for model in (new, self))
        sample = sample._replace(margins=sample.margins + after - before)
        percentiles = get_percentiles(sample.margins, sample.weights)
        return replace(new, seen_margins=percentiles, seen_sample=sample)

    def files(self, identity: MethodId, omega: float) -> dict[str, bytes]:
        """Returns the files of its checkpoint, by name."""
        method = self.method
        config = config_file(
            omega=omega,
            task=method.task,
            method=identity.name,
            reads=self.form,
            has_code=bool(identity.code),
            method_version=method.version,
            params=method.params.model_dump(),
            shape=asdict(method.shape),
            scale=asdict(self.scale),
            seen_margins=self.seen_margins,
            inputs=asdict(self.inputs),
            class_names=self.class_names,
            has_placeholder=self.has_placeholder,
            split_id=self.split_id,
            adaptations=self.adaptations,
        )
        code = {CODE_FILE: identity.code.encode()} if identity.code else {}
        sample = self.seen_sample._asdict() if self.seen_sample else {}
        tensors = method.state_dict() | {_SAMPLE + n: torch.tensor(x) for n, x in sample.items()}
        return {**code, WEIGHTS_FILE: serialised(tensors), CONFIG_FILE: config}

    @classmethod
    def load(cls, folder: Folder, device: torch.device, *, trust_code: bool) -> Self:
        config = read_config(folder)
        if config.get("has_code") and not trust_code:
            raise UserError(
                f"Opening this checkpoint runs {folder / CODE_FILE}. If you trust that file, add "
                "--trust-code (in Python, trust_code=True)."
            )
        try:
            code = folder.read(CODE_FILE).decode() if config.get("has_code") else ""
            weights = safetensors.torch.load(folder.read(WEIGHTS_FILE))
        except FileNotFoundError as error:
            raise UserError(f"{folder} is not whole ({error}). Copy it again.") from None
        except safetensors.SafetensorError as error:
            refuse_stand_in(folder / WEIGHTS_FILE, folder.read(WEIGHTS_FILE)[:100])
            raise unreadable(folder / WEIGHTS_FILE, "safetensors", error) from None
        with _naming_damage(folder):
            task, name = find_task(config["task"]), config["method"]
            ours = task.methods_by_form[config.get("reads", task.form)]
            kind = MethodId(task.name, name, code).load() if code else ours[name]
            config = migrate_method(config, kind.version, folder)
            with seeded_layers(0, device):
                method = kind(kind.params_type(**config["params"]), Shape(**config["shape"]))
            weights = migrate_weights(weights, method.state_dict(), config)
            sample = None
            if f"{_SAMPLE}features" in weights:
                arrays = (weights.pop(_SAMPLE + name).numpy() for name in SeenSample._fields)
                sample = SeenSample(*arrays)
            method.load_state_dict(weights)
            return cls(
                method.to(device).eval(),
                tuple(config["class_names"]),
                Scale(**config["scale"]),
                Inputs(**config["inputs"]),
                seen_margins=config["seen_margins"],
                seen_sample=sample,
                has_placeholder=config["has_placeholder"],
                split_id=config["split_id"],
                adaptations=tuple(config["adaptations"]),
            )


def serialised(tensors: Mapping[str, torch.Tensor]) -> bytes:
    """safetensors takes neither tied weights nor views, so each tensor is copied."""
    layout = torch.contiguous_format
    return safetensors.torch.save({n: t.clone(memory_format=layout) for n, t in tensors.items()})


def model_files(identity: MethodId) -> tuple[str, ...]:
    return (CONFIG_FILE, WEIGHTS_FILE, *([CODE_FILE] if identity.code else []))


def config_file(**config: Any) -> bytes:
    empty: dict[str, Any] = {"format": MODEL_FORMAT, "parts": [], "tested_classes": []}
    return json.dumps(empty | config, indent=1).encode()


def read_config(folder: Folder) -> dict[str, Any]:
    """Returns a checkpoint's `model.json` in today's format."""
    if not folder.has(CONFIG_FILE):
        raise UserError(
            f"{folder} has no {CONFIG_FILE}. Give a folder like RUN/summary/best/DATASET/METHOD."
        )
    try:
        config = json.loads(content := folder.read(CONFIG_FILE))
    except ValueError as error:
        refuse_stand_in(folder / CONFIG_FILE, content)
        raise unreadable(folder / CONFIG_FILE, "JSON", error) from None
    with _naming_damage(folder):
        config = migrate_model(config, folder)
        return config | {key: config[key] for key in ("omega", "parts", "tested_classes")}


@contextmanager
def _naming_damage(folder: Folder) -> Iterator[None]:
    try:
        yield
    except (KeyError, TypeError, RuntimeError, ValidationError) as error:
        reason = " ".join(str(error).split())[:200]
        if isinstance(error, KeyError):
            reason = f"nothing is known of {error}"
        elif isinstance(error, ValidationError):
            reason = "params.{loc[0]}: {msg}".format(**error.errors()[0])
        raise UserError(
            f"{folder / CONFIG_FILE} is damaged, or is not that of the weights beside it "
            f"({reason}). Copy the checkpoint again."
        ) from None
