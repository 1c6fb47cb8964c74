"""Brings attributes that are in other units to the scale of the rest.

Each class's attributes are later scaled to unit length, so one in grams would leave nothing of
those that are 0 or 1.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.typing import NDArray

# Sorted by size, the benchmarks' attributes differ from their neighbours by under a factor of 2.
GAP = 4.0
ORDINARY_SHARE = 1 / 3  # At least this many set the scale. Fewer are just rare attributes.

Table = NDArray[np.float64]  # With a row per class.


@dataclass(frozen=True)
class Units:
    """Maps each `large` column's range to `size`. A checkpoint keeps it, for new classes."""

    large: list[int]
    had_unit_length: bool  # Then the large ones' share in a row's length is undone first.
    lows: list[float]
    spans: list[float]
    size: float

    @classmethod
    def of(cls, table: Table) -> Self | None:
        """Returns None if the table is in one unit."""
        sizes = np.abs(table).max(0)
        ordered = np.sort(sizes[sizes > 0])
        gaps = np.flatnonzero(ordered[1:] > GAP * ordered[:-1])
        gaps = gaps[gaps + 1 >= ORDINARY_SHARE * len(ordered)]
        if not len(gaps):
            return None
        large = np.flatnonzero(sizes > ordered[gaps[0]]).tolist()
        units = cls(large, np.allclose(np.linalg.norm(table, axis=1), 1), [], [], 0.0)
        table = units._as_measured(table)
        sizes, columns = np.abs(np.delete(table, large, 1)).max(0), table[:, large]
        ranges = {"lows": columns.min(0).tolist(), "spans": np.ptp(columns, axis=0).tolist()}
        return replace(units, **ranges, size=float(np.median(sizes[sizes > 0])))

    def _as_measured(self, table: Table) -> Table:
        lengths = np.linalg.norm(np.delete(table, self.large, 1), axis=1, keepdims=True)
        return np.asarray(table / np.where((lengths > 0) & self.had_unit_length, lengths, 1))

    def rescaled(self, table: Table) -> Table:
        table, spans = self._as_measured(table), np.array(self.spans)
        above = table[:, self.large] - self.lows
        share = np.divide(above, spans, out=np.ones_like(above), where=spans > 0)
        # From just above 0, so that no class is left with only zeros.
        table[:, self.large] = self.size * (0.01 + 0.99 * share)
        return table


def at_unit_length(table: Table) -> Table:
    return np.asarray(table / np.linalg.norm(table, axis=1, keepdims=True))


def class_vectors(*parts: NDArray[np.floating] | None) -> NDArray[np.float32]:
    """Joins attributes and text vectors, with equal weight, into rows of unit length."""
    given = [at_unit_length(part.astype(np.float64)) for part in parts if part is not None]
    return np.ascontiguousarray(np.hstack(given) / len(given) ** 0.5, dtype=np.float32)
