"""Finds the related images of a user's input: exact copies, near duplicates and named groups."""

import hashlib
from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from gcm_ray.data.dataset import Floats, Ints
from gcm_ray.data.names import some
from gcm_ray.data.near_duplicates import find_near_duplicates
from gcm_ray.data.user.items import Items

COPIES_LISTED = 20
GROUPS_LISTED = 5


def remove_copies(
    items: Items, contents: Iterable[bytes], is_test: NDArray[np.bool_] | None
) -> tuple[Ints, list[str]]:
    """Returns the rows that are no exact copy of another, and a note on each copy."""
    digests = [hashlib.sha256(content).digest() for content in contents]
    # The user's test set stays whole.
    order = np.arange(len(digests)) if is_test is None else np.argsort(~is_test, kind="stable")
    first: dict[bytes, int] = {}
    notes = [
        f"Left out {items.name(row)}, which is a copy of {items.name(original)}."
        for row in order.tolist()
        if (original := first.setdefault(digests[row], row)) != row
    ]
    if len(notes) > COPIES_LISTED:
        notes[COPIES_LISTED:] = [f"Left out {len(notes) - COPIES_LISTED:,} more copies."]
    return np.sort(list(first.values())), notes


def find_groups(
    items: Items, rows: Ints, labels: Ints, vectors: Floats | None
) -> tuple[Ints, list[str]]:
    """Returns a group number for each of `rows`, and notes on what was grouped.

    Args:
        items: The input, with any named groups.
        rows: The indices of the images that are kept.
        labels: Their classes.
        vectors: The features of all the `items`, or None to use only the named groups.
    """
    notes = []
    pairs = np.empty((0, 2), np.int64)
    if vectors is not None:
        pairs = find_near_duplicates(vectors[rows] if len(rows) < len(items) else vectors, labels)
        notes += _describe_near_duplicates(items, rows, _connect(pairs, len(rows)))
    if items.groups:
        names = np.array(items.groups)[rows]
        _, first_rows, indices = np.unique(names, return_index=True, return_inverse=True)
        named_pairs = np.column_stack([np.arange(len(rows)), first_rows[indices]])
        pairs = np.concatenate([pairs, named_pairs[names != ""]])
        group_count = np.count_nonzero(names[first_rows])
        notes.append(f"No split or fold divides one of the {group_count:,} named groups.")
    return _connect(pairs, len(rows)), notes


def _connect(pairs: Ints, row_count: int) -> Ints:
    graph = coo_array((np.ones(len(pairs), bool), tuple(pairs.T)), (row_count, row_count))
    return np.asarray(connected_components(graph, directed=False)[1], np.int64)


def _describe_near_duplicates(items: Items, rows: Ints, groups: Ints) -> list[str]:
    sizes = np.bincount(groups)
    found = np.flatnonzero(sizes > 1)
    if not len(found):
        return []
    notes = [
        f"Found {sizes[found].sum():,} near duplicates in {len(found):,} groups, which no drawn "
        "split or fold divides. The largest:"
    ]
    for group in found[np.argsort(-sizes[found], kind="stable")][:GROUPS_LISTED]:
        notes.append(f"  {some([items.name(row) for row in rows[groups == group]])}")
    return notes
