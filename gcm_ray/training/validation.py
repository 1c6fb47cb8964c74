"""Keeps a trial's outcomes by scoring and fold, and narrows its scorings down."""

import math
from collections import defaultdict
from statistics import fmean
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from gcm_ray.choice import RECIPE, sign_of
from gcm_ray.evaluation.curve import Curve
from gcm_ray.evaluation.outcomes import Outcomes
from gcm_ray.evaluation.protocol import Assessment, Protocol
from gcm_ray.evaluation.quantiles import get_class_weights, get_percentiles
from gcm_ray.store.folder import as_parquet
from gcm_ray.training.scoring import Scales, scales_of, standardised

MIN_CONTENDERS = 2  # Besides the recipe's values.


class Choice(NamedTuple):
    """Holds the scoring that the folds so far choose, and all that its record needs."""

    scoring: int
    assessment: Assessment
    outcomes: pa.Table  # Of all its folds, each on its own scale.
    fields: dict[str, Any]


class Validation:
    """Takes each scoring's raw outcomes, fold by fold. The better half meets each later fold."""

    def __init__(
        self, protocol: Protocol, scorings: int, saved: bytes = b"", *, balances_classes: bool
    ) -> None:
        self._protocol, self._count = protocol, scorings
        self._balances_classes = balances_classes
        self._sign = sign_of(protocol.objective)
        self._tables: dict[int, list[pa.Table]] = defaultdict(list)
        self._curves: dict[int, list[Curve]] = defaultdict(list)
        if saved:
            table = pq.read_table(pa.BufferReader(saved))
            pairs = table.group_by(["scoring", "fold"], use_threads=False).aggregate([])
            for scoring, fold in (pair.values() for pair in pairs.to_pylist()):
                own = table.filter((pc.field("scoring") == scoring) & (pc.field("fold") == fold))
                self.add(scoring, fold, own.drop_columns(["scoring", "fold"]))

    def __bytes__(self) -> bytes:
        tables = [
            _numbered(_numbered(table, "scoring", scoring), "fold", fold)
            for scoring, by_fold in self._tables.items()
            for fold, table in enumerate(by_fold)
        ]
        return as_parquet(pa.concat_tables(tables)) if tables else b""

    def add(self, scoring: int, fold: int, outcomes: pa.Table) -> None:
        """It replaces any outcomes that the fold gave earlier in its training."""
        curve = self._protocol.curve(Outcomes.from_table(self._standardise(outcomes)))
        self._tables[scoring][fold:], self._curves[scoring][fold:] = [outcomes], [curve]

    def _ranked(self, folds: int) -> list[int]:
        """Returns the scorings that have met the first folds, by their mean on those."""
        met = {n: each[:folds] for n, each in self._curves.items() if len(each) >= folds}
        means = {number: fmean(self._protocol.fold_scores(each)) for number, each in met.items()}
        return sorted(means, key=lambda number: (-self._sign * means[number], number))

    def contenders(self, fold: int, min_folds: int) -> list[int]:
        """The recipe's values always go on, as the measure of the others."""
        if fold < min_folds:
            return list(range(self._count))
        ranked = [number for number in self._ranked(fold) if number != RECIPE]
        return [RECIPE, *sorted(ranked[: max(MIN_CONTENDERS, math.ceil(len(ranked) / 2))])]

    def choice(self, seen: int) -> Choice:
        best = self._ranked(len(self._curves[RECIPE]))[0]
        tables, assess = self._tables[best], self._protocol.assess
        scales = [*map(self._get_scales, tables)]
        # For a refit that is not scaled by a calibration.
        mean_scales = {
            name: [fmean(s[name].mean for s in scales), fmean(s[name].std for s in scales)]
            for name in scales[0]
        }
        tried = [self._protocol.fold_scores(curves) for _, curves in sorted(self._curves.items())]
        outcomes = [curve.outcomes for curve in self._curves[best]]
        pooled = Outcomes.joined(outcomes)
        pooled = pooled[~pooled.unseen]
        fields: dict[str, Any] = {"scales": mean_scales, "scoring_scores": tried}
        fields["seen_margins"] = get_percentiles(pooled.margin, get_class_weights(pooled.label))
        folds = [_numbered(self._standardise(table), "fold", n) for n, table in enumerate(tables)]
        return Choice(best, assess(outcomes, seen), pa.concat_tables(folds), fields)

    def _get_scales(self, outcomes: pa.Table) -> Scales:
        return scales_of(outcomes, balances_classes=self._balances_classes)

    def _standardise(self, outcomes: pa.Table) -> pa.Table:
        return standardised(outcomes, self._get_scales(outcomes))


def _numbered(table: pa.Table, name: str, number: int) -> pa.Table:
    return table.append_column(name, pa.repeat(number, len(table)))
