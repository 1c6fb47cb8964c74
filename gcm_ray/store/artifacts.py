"""Writes the files that a result's record points to, and reads them only if they are whole."""

import hashlib
import io
import json
import zipfile
from collections.abc import Mapping

import pyarrow as pa
import pyarrow.parquet as pq
import safetensors

from gcm_ray.store.folder import Folder
from gcm_ray.store.records import RefitRecord, TrialRecord

OUTCOMES_FILE = "outcomes.parquet"
GRID_FILE = "counterfactuals.npz"
FINAL_DIRECTORY = "final"  # Among a refit's files, the model that is trained on every split.

Result = TrialRecord | RefitRecord


class DamagedFileError(OSError):
    """Reports that a file to which a record points is missing, or is not what was written."""


def _checksum(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:16]


def checksums_of(files: Mapping[str, bytes]) -> dict[str, str]:
    return {path: _checksum(content) for path, content in files.items()}


def write_artifacts(run: Folder, path: str, files: Mapping[str, bytes]) -> dict[str, str]:
    """Returns their checksums by path, for the record."""
    for name, content in files.items():
        run.write(f"{path}/{name}", content)
    return checksums_of({f"{path}/{name}": content for name, content in files.items()})


def read_artifact(run: Folder, record: Result, path: str) -> bytes:
    try:
        content = run.read(path)
    except (FileNotFoundError, NotADirectoryError):
        raise DamagedFileError(f"{run / path} is missing") from None
    expected = record.checksums.get(path)
    if not (_checksum(content) == expected if expected else _can_be_parsed(path, content)):
        raise DamagedFileError(f"{run / path} is damaged")
    return content


def read_outcomes(run: Folder, record: Result) -> pa.Table:
    content = read_artifact(run, record, f"{record.artifacts}/{OUTCOMES_FILE}")
    return pq.ParquetFile(pa.BufferReader(content)).read()


def read_grid(run: Folder, record: Result) -> bytes | None:
    path = f"{record.artifacts}/{GRID_FILE}"
    return read_artifact(run, record, path) if path in record.checksums or run.has(path) else None


def damage(run: Folder, record: Result) -> str:
    """What is wrong with the first of its files that is not whole, or else ""."""
    try:
        read_outcomes(run, record)
        read_grid(run, record)
        for path in record.published_files.values() if isinstance(record, RefitRecord) else ():
            read_artifact(run, record, path)
    except DamagedFileError as error:
        return str(error)
    return ""


def _can_be_parsed(path: str, content: bytes) -> bool:
    """Format 1 has no checksums."""
    try:
        match path.rpartition(".")[2]:
            case "parquet":
                pq.ParquetFile(pa.BufferReader(content)).read()
            case "safetensors":
                safetensors.deserialize(content)
            case "json":
                json.loads(content)
            case "npz":
                return zipfile.ZipFile(io.BytesIO(content)).testzip() is None
    except Exception:  # Each parser fails in its own types.
        return False
    return bool(content)
