"""Caches a backbone's features in SQLite, by the digest of each image's content."""

import sqlite3
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from gcm_ray.data.dataset import Floats

CACHE_DIRECTORY = "features"  # Under the data root.
_LOCK_TIMEOUT_SECONDS = 30
_CREATE = "CREATE TABLE IF NOT EXISTS features (image BLOB PRIMARY KEY, x BLOB, checksum INTEGER)"
_SELECT = "SELECT CAST(x AS BLOB), checksum FROM features WHERE image=?"
_INSERT = "INSERT OR REPLACE INTO features VALUES (?, ?, ?)"


class FeatureCache:
    """Commits each batch. After a database error it acts as an empty cache.

    Attributes:
        error_message: Describes that error, or is "".
        corrupt_count: The number of rows that failed their checksum.
    """

    def __init__(self, root: Path, cache_key: str) -> None:
        self.error_message = ""
        self.corrupt_count = 0
        self._path = root / CACHE_DIRECTORY / f"{cache_key}.sqlite"
        self._database: sqlite3.Connection | None = None
        with self._disable_on_error():
            self._path.parent.mkdir(0o700, parents=True, exist_ok=True)
            self._database = sqlite3.connect(self._path, _LOCK_TIMEOUT_SECONDS)
            self._database.execute(_CREATE)

    @contextmanager
    def _disable_on_error(self) -> Iterator[None]:
        try:
            yield
        except (OSError, sqlite3.Error) as error:
            self.error_message = (
                f"The features were not cached, since {self._path} failed: {error}."
            )
            self.close()

    def get(self, digest: bytes) -> Floats | None:
        """Return an image's features, or None if its row is missing or corrupt."""
        row = None
        if self._database:
            with self._disable_on_error():
                row = self._database.execute(_SELECT, [digest]).fetchone()
        if row is None:
            return None
        content, checksum = row
        if not content or checksum != zlib.crc32(digest + content):
            self.corrupt_count += 1
            return None
        return np.frombuffer(content, "<f4")

    def add(self, digests: Sequence[bytes], features: Floats) -> None:
        if self._database is None:
            return
        contents = [row.tobytes() for row in features.astype("<f4")]
        rows = [
            (digest, content, zlib.crc32(digest + content))
            for digest, content in zip(digests, contents, strict=True)
        ]
        with self._disable_on_error(), self._database as database:
            database.executemany(_INSERT, rows)

    def close(self) -> None:
        if self._database:
            self._database.close()
        self._database = None
