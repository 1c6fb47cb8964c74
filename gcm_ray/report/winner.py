"""Writes a row's winning configuration as a spec that `gcm-ray train` accepts."""

import io
import os
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML

from gcm_ray.store.folder import Folder
from gcm_ray.store.history import History


def winner_spec(history: History, folder: Folder | None = None) -> str:
    """Returns YAML whose paths start at `folder`, or "" for a row that trains nothing itself."""
    study, winner = history.study, history.search.winner
    if not (history.study.is_row and study.spec and winner):
        return ""
    (dataset,), (method,) = study.spec["datasets"], study.spec["methods"]
    is_placed = folder is not None and bool(study.spec_folder)
    if folder is not None and is_placed and "path" in dataset:
        dataset = dataset | {"path": _path_from(folder, history, dataset["path"])}
    if folder is not None and "source" in method:  # The checkpoint beside it holds the code.
        method = method | {"source": f"method.py:{study.definition['method']}"}
    spec: dict[str, Any] = study.spec | {"datasets": [dataset], "methods": [method]}
    yaml, text = YAML(typ="safe", pure=True), io.StringIO()
    yaml.default_flow_style, yaml.sort_base_mapping_type_on_output = None, False  # type: ignore[assignment]
    yaml.dump(spec | {"params": winner.params}, text)
    where = "" if is_placed else " Any relative path starts at the sweep's spec."
    return f"# For `gcm-ray train`.{where}\n{text.getvalue()}"


def _path_from(folder: Folder, history: History, path: str) -> str:
    """Relative where it can be, so that a project's folder can be moved or shared."""
    if Path(path).is_absolute() or path.startswith("~"):
        return path
    found = Path(history.folder.path, history.study.spec_folder, path).resolve()
    return os.path.relpath(found, folder.path) if folder.is_local else str(found)
