"""Defines the record of what a method said of each image, beside the truth."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray


@dataclass(frozen=True)
class Outcomes:
    """Holds a row per image. One whose margin exceeds ω is called seen, and gets `seen_class`."""

    label: NDArray[np.int64]
    unseen: NDArray[np.bool_]
    margin: NDArray[np.float64]
    seen_class: NDArray[np.int64]
    unseen_class: NDArray[np.int64]

    @classmethod
    def from_table(cls, table: pa.Table) -> Self:
        return cls(*(table[name].to_numpy() for name in cls.__dataclass_fields__))

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        return cls(*map(np.concatenate, zip(*(vars(part).values() for part in parts), strict=True)))

    @classmethod
    def from_predictions(
        cls, label: NDArray[np.int64], unseen: NDArray[np.bool_], prediction: NDArray[np.int64]
    ) -> Self:
        """Final predictions, as outcomes to be read at ω = 0."""
        margin = np.where(np.isin(prediction, label[~unseen]), 1.0, -1.0)
        return cls(label, unseen, margin, prediction, prediction)

    def to_table(self) -> pa.Table:
        return pa.table(vars(self))

    def __getitem__(self, rows: NDArray[np.bool_]) -> Self:
        return type(self)(*(column[rows] for column in vars(self).values()))


def by_fold(table: pa.Table) -> list[pa.Table]:
    """Parts a trial's outcomes by their column `fold`."""
    numbers = table["fold"].to_numpy()
    return [table.filter(numbers == number) for number in np.unique(numbers)]
