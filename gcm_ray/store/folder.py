"""Reads and writes files on a disk or in a bucket. They appear whole or not at all."""

import contextlib
import os
import posixpath
import re
import uuid
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Self
from urllib.parse import quote, urlsplit

import pyarrow as pa
import pyarrow.parquet as pq
from pyarrow import fs

from gcm_ray.errors import UserError

_UNSAFE_IN_NAMES = re.compile(r'[\x00-\x1f/\\:*?"<>|%]|^[. ]|[. ]$')


def file_name(text: str) -> str:
    """A user's name as one path component. Distinct names stay distinct."""
    return _UNSAFE_IN_NAMES.sub(lambda match: f"%{ord(match[0]):02X}", text)


def as_parquet(table: pa.Table) -> bytes:
    sink = pa.BufferOutputStream()
    pq.write_table(table, sink)
    return bytes(sink.getvalue())


def _in_one_request(address: str) -> str:
    """Otherwise even a small object is uploaded in parts, and a failure commits what has come."""
    if not address.startswith("s3://") or "allow_delayed_open" in address:
        return address
    return f"{address}{'&' if '?' in address else '?'}allow_delayed_open=true"


@dataclass(frozen=True)
class Folder:
    """Points to a folder on any file system of pyarrow's."""

    filesystem: fs.FileSystem
    path: str
    query: str = ""  # An address's options, such as its endpoint.

    @classmethod
    def at(cls, location: str | Path) -> Self:
        if "://" not in str(location):
            return cls(fs.LocalFileSystem(), Path(location).expanduser().resolve().as_posix())
        try:
            filesystem, path = fs.FileSystem.from_uri(_in_one_request(str(location)))
        except (OSError, ValueError) as error:
            raise UserError(f"{location}: {error}. Give a folder or an s3:// address.") from None
        return cls(filesystem, path.rstrip("/"), urlsplit(str(location)).query)

    def __truediv__(self, name: str) -> Self:
        return type(self)(self.filesystem, f"{self.path}/{name}", self.query)

    def __str__(self) -> str:
        if self.is_local:
            return self.path
        return f"{self.filesystem.type_name}://{quote(self.path)}?{self.query}".rstrip("?")

    @property
    def is_local(self) -> bool:
        return isinstance(self.filesystem, fs.LocalFileSystem)

    @property
    def name(self) -> str:
        return posixpath.basename(self.path)

    def has(self, name: str) -> bool:
        return bool(self.filesystem.get_file_info((self / name).path).type != fs.FileType.NotFound)

    def entries(self, *, recursive: bool = False) -> list[fs.FileInfo]:
        """What is in the folder, by name. Dot files are unfinished writes or not ours."""
        selector = fs.FileSelector(self.path, allow_not_found=True, recursive=recursive)
        found = self.filesystem.get_file_info(selector)
        return sorted((f for f in found if not f.base_name.startswith(".")), key=lambda f: f.path)

    def read(self, name: str) -> bytes:
        if self.is_local:
            return Path(self.path, name).read_bytes()
        with self.filesystem.open_input_file((self / name).path) as stream:
            return bytes(stream.read())

    def write(self, name: str, content: bytes) -> None:
        if not self.is_local:
            # Closing a stream commits it however short it is, so Ctrl-C must not reach the upload.
            with ThreadPoolExecutor(1) as uploader:
                uploader.submit(self._upload, name, content).result()
            return
        target = Path(self.path, name)
        target.parent.mkdir(parents=True, exist_ok=True)
        partial = target.with_name(f".{uuid.uuid4().hex}")
        try:
            with partial.open("wb") as stream:
                stream.write(content)
                stream.flush()
                os.fsync(stream.fileno())
            partial.replace(target)
        finally:
            partial.unlink(missing_ok=True)

    def _upload(self, name: str, content: bytes) -> None:
        with self.filesystem.open_output_stream((self / name).path, compression=None) as stream:
            stream.write(content)

    def read_table(self, name: str) -> pa.Table:
        return pq.ParquetFile(pa.BufferReader(self.read(name))).read()

    def write_table(self, name: str, table: pa.Table) -> None:
        self.write(name, as_parquet(table))

    def delete(self) -> None:
        with contextlib.suppress(FileNotFoundError):
            self.filesystem.delete_dir(self.path)

    def delete_file(self, name: str) -> None:
        with contextlib.suppress(FileNotFoundError):
            self.filesystem.delete_file((self / name).path)
