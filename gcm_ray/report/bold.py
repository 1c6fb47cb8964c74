"""Decide which cells of a table's column are bold, and explain a column that has none."""

from collections.abc import Sequence

from gcm_ray.choice import sign_of
from gcm_ray.report.rows import Row

# Moving the threshold lowers either by raising the other, so the lowest of one is not the best.
ERROR_RATES = ("rejected", "accepted")
_ZERO_WIDTH_REASON = "the paired differences have zero variance"


def is_bold(row: Row, metric: str, competing_rows: Sequence[Row]) -> bool:
    """Return whether `row` has the best `metric` as printed, or an interval to it that holds 0."""
    rows = _filter_by_metric(competing_rows, metric)
    if len(rows) < 2 or metric in ERROR_RATES or explain_missing_interval(metric, rows):
        return False
    best_row = _find_best_row(rows, metric)
    return _is_printed_equal(row, best_row, metric) or (metric, best_row.method) in row.ties


def explain_missing_interval(metric: str, competing_rows: Sequence[Row]) -> str:
    """Return why no interval can rank `competing_rows` by `metric`, or "" if one can."""
    rows = _filter_by_metric(competing_rows, metric)
    for row in rows:
        if metric in row.small_sample_reasons:
            return row.small_sample_reasons[metric]
    if len(rows) < 2:
        return ""
    best_row = _find_best_row(rows, metric)
    degenerate_rows = [row for row in rows if (metric, row.method) in best_row.unbounded_pairs]
    # Rows that duplicate the best one need no interval to it, if it has one to another row.
    are_duplicates = all(_is_printed_equal(row, best_row, metric) for row in degenerate_rows)
    has_interval = len(degenerate_rows) < len(rows) - 1
    return "" if are_duplicates and has_interval else _ZERO_WIDTH_REASON


def _filter_by_metric(rows: Sequence[Row], metric: str) -> list[Row]:
    return [row for row in rows if metric in row.statistics]


def _find_best_row(rows: Sequence[Row], metric: str) -> Row:
    return max(rows, key=lambda row: sign_of(metric) * row.statistics[metric].mean)


def _is_printed_equal(first: Row, second: Row, metric: str) -> bool:
    return round(first.statistics[metric].mean, 1) == round(second.statistics[metric].mean, 1)
