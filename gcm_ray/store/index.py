"""Reads all the records of one kind, through a compacted copy where there is one.

The copy is only a cache: a row counts while a record file of its name and size exists.
"""

import contextlib
from collections.abc import Collection
from concurrent.futures import ThreadPoolExecutor

import pyarrow as pa
import pyarrow.parquet as pq

from gcm_ray.errors import UserError
from gcm_ray.store import records
from gcm_ray.store.folder import Folder
from gcm_ray.store.migrations import migrate_records
from gcm_ray.store.records import Record

_FILE = "file"


def read_records(root: Folder, kind: type[Record], without: Collection[str] = ()) -> pa.Table:
    """The latest attempt's record of each name, in the order of their names."""
    folder = root / kind.kind
    schema = records.schema_of(kind).append(pa.field(_FILE, pa.string()))
    schema = pa.schema([field for field in schema if field.name not in without])
    # An upload that was stopped may leave an empty object, which is no record.
    found = (entry for entry in folder.entries() if entry.extension == "parquet" and entry.size)
    latest = {entry.base_name.split(".")[0]: f"{entry.base_name}/{entry.size}" for entry in found}
    indexed = _read_index(root, kind, schema)
    rows = {file: row for row, file in enumerate(indexed[_FILE].to_pylist())}
    new = [file for file in latest.values() if file not in rows]
    rows |= {file: len(indexed) + row for row, file in enumerate(new)}
    with ThreadPoolExecutor(1 if folder.is_local else 32) as pool:
        tables = list(pool.map(lambda file: _read_record(folder, kind, file, schema), new))
    order = pa.array([rows[file] for file in latest.values()], pa.int64())
    return pa.concat_tables([indexed, *tables]).take(order)


def write_index(root: Folder, kind: type[Record]) -> None:
    root.write_table(_index_name(kind), read_records(root, kind))


def _index_name(kind: type[Record], version: int = records.FORMAT_VERSION) -> str:
    return f"index/{kind.kind}-{version}.parquet"


def _read_index(root: Folder, kind: type[Record], schema: pa.Schema) -> pa.Table:
    """Reads the newest index that is whole. Every row of it has that index's format."""
    for version in range(records.FORMAT_VERSION, 0, -1):
        with contextlib.suppress(OSError, KeyError, pa.ArrowException):
            file = pq.ParquetFile(pa.BufferReader(root.read(_index_name(kind, version))))
            if version == records.FORMAT_VERSION:
                return file.read(schema.names).select(schema.names)
            return migrate_records(kind, file.read(), root).select(schema.names).cast(schema)
    return schema.empty_table()


def _read_record(folder: Folder, kind: type[Record], file: str, schema: pa.Schema) -> pa.Table:
    name = file.split("/")[0]
    content = folder.read(name)
    try:
        table = pq.ParquetFile(pa.BufferReader(content)).read(use_threads=False)
        table = migrate_records(kind, table, folder / name)
        return table.append_column(_FILE, [[file]]).select(schema.names).cast(schema)
    except (OSError, KeyError, pa.ArrowException) as error:
        reason = f"it lacks {error}" if isinstance(error, KeyError) else str(error).strip()
        raise UserError(
            f"{folder / name} is damaged ({reason}). Copy it again, or delete it and repeat the "
            "sweep command."
        ) from None
