"""Renames the rows of several runs, so that no joint table pools or mixes them."""

from collections import defaultdict
from dataclasses import replace

from gcm_ray.store.records import StudyRecord
from gcm_ray.store.run import Snapshot


def _content(study: StudyRecord) -> str:
    """A transductive run has other data to learn from, so its rows get tables of their own."""
    return f"{study.definition['data']} {study.definition.get('setting')}"


def keep_apart(snapshots: dict[str, Snapshot]) -> None:
    """Add its run's name to a data set that differs between runs, and to a method that recurs."""
    studies = [(run, history) for run, s in snapshots.items() for history in s.histories.values()]
    contents: dict[str, dict[str, str]] = defaultdict(dict)
    for run, history in studies:
        study = history.study
        contents[study.dataset.casefold()].setdefault(_content(study), run)
    runs: dict[tuple[str, str], set[str]] = defaultdict(set)
    for run, history in studies:
        study = history.study
        if len(first_runs := contents[study.dataset.casefold()]) > 1:
            name = f"{study.dataset} ({first_runs[_content(study)]})"
            history.study = study = replace(study, dataset=name)
        runs[study.dataset.casefold(), study.method.casefold()].add(run)
    for run, history in studies:
        study = history.study
        if len(runs[study.dataset.casefold(), study.method.casefold()]) > 1:
            history.study = replace(study, method=f"{study.method} ({run})")
