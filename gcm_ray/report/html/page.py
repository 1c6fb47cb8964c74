"""Renders `report.html`, one file that needs no network and runs no script."""

import base64
from collections import Counter, defaultdict
from dataclasses import dataclass
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from gcm_ray.report.edges import at_edges
from gcm_ray.report.html import charts
from gcm_ray.report.html.charts import Chart, Dot, Scale, chart
from gcm_ray.report.optuna_journal import trials_for_importance
from gcm_ray.report.paired_scores import pair_scores
from gcm_ray.report.rows import NOTE
from gcm_ray.report.tables.layout import IDLE_KL, IDLE_Z, Table
from gcm_ray.report.winner import winner_spec
from gcm_ray.store.history import History
from gcm_ray.store.migrations import versions_of
from gcm_ray.store.records import ResultRecord, TrialRecord

FAILURES_LISTED = 10  # Trial numbers, for each reason.


@dataclass(frozen=True)
class StudySection:
    """Gathers what the page shows of one study."""

    history: History
    importances: dict[str, float]

    @property
    def states(self) -> Counter[str]:
        return Counter(trial.state for trial in self.history.trials.values())

    @property
    def failures(self) -> dict[str, list[str]]:
        reasons: dict[str, list[str]] = {}
        for number, trial in sorted(self.history.trials.items()):
            reasons.setdefault(trial.error, []).append(f"trial {number}")
        for refit in self.history.winner_refits:
            reasons.setdefault(refit.error, []).append(f"the refit with seed {refit.seed}")
        return {reason: jobs for reason, jobs in reasons.items() if reason}

    @property
    def trials_for_importance(self) -> int:
        return trials_for_importance(self.history)

    @property
    def idle_z(self) -> str:
        """A remark, if the winner has a z and does not use it."""
        winner = self.history.winner
        return IDLE_Z if winner and winner.diagnostics.get("kl", IDLE_KL) < IDLE_KL else ""

    @property
    def advice(self) -> list[str]:
        return list(at_edges(self.history))

    @property
    def versions(self) -> dict[str, list[str]]:
        """The results that each set of package versions made."""
        history, made = self.history, defaultdict(list)
        jobs: list[tuple[str, ResultRecord]] = [("trials", t) for t in history.trials.values()]
        jobs += [("refits", refit) for refit in history.tested_refits]
        earlier: dict[int, dict[str, str]] = {}
        for kind, record in jobs:
            if not record.versions and record.attempt not in earlier:
                earlier[record.attempt] = versions_of(history.folder, record)
            versions = record.versions or earlier[record.attempt]
            made[", ".join(map(" ".join, versions.items())) or "not recorded"].append(kind)
        return {v: [f"{kind}: {n}" for kind, n in Counter(ks).items()] for v, ks in made.items()}

    def _make_dots(self) -> list[tuple[TrialRecord, Dot]]:
        """Return a dot per trial, at its difference from the winner on the folds that both have."""
        winner = self.history.winner
        if winner is None:
            return []
        dots = []
        for trial in self.history.current_trials:
            paired = pair_scores(trial, winner)
            if paired is None:
                continue
            kind = "winner" if trial is winner else trial.state
            tooltip = (
                f"trial {trial.trial}, {paired.scope}: {paired.score:.2f}; "
                f"the winner: {paired.reference_score:.2f}"
            )
            dots.append((trial, Dot(trial.trial, paired.difference, kind, tooltip)))
        return dots

    @property
    def progress(self) -> list[Chart]:
        """The search's history, then a slice for each searched parameter."""
        history = self.history
        scored = self._make_dots()
        objective = f"{history.study.objective} − winner's"
        sign = history.sign
        best: list[tuple[float, float]] = []
        for trial, dot in scored:
            if trial.state == "complete" and (not best or sign * dot.y > sign * best[-1][1]):
                best += [(dot.x, y) for _, y in best[-1:]] + [(dot.x, dot.y)]
        if not scored:
            return []
        best += [(scored[-1][1].x, y) for _, y in best[-1:]]
        found = [chart("trial", objective, "whole", [dot for _, dot in scored], best)]
        for name, searched in history.searched.items():
            if dots := [d._replace(x=t.params[name]) for t, d in scored if name not in t.idle]:
                found.append(chart(name, objective, _scale(searched), dots))
        return found

    @property
    def learning(self) -> list[Chart]:
        """The winner's validation score in each fold or at each pruning epoch, and its losses."""
        if (winner := self.history.winner) is None:
            return []
        found, label = [], f"validation {self.history.study.objective}"
        if winner.fold_scores[1:]:
            dots = [Dot(*each) for each in enumerate(winner.fold_scores, 1)]
            found.append(chart("fold", label, "whole", dots))
        elif winner.pruning_scores and winner.score is not None:
            scores = list(enumerate([*winner.pruning_scores, winner.score], 1))
            found.append(chart("pruning epoch, then the end", label, "whole", line=scores))
        for term, values in winner.losses.items():
            line = [(epoch, value) for epoch, value in enumerate(values, 1) if value is not None]
            found.append(chart("epoch", term, "whole", [Dot(*line[-1])], line))
        return found


def _scale(searched: Any) -> Scale:
    return searched if isinstance(searched, list) else "log" if searched["log"] else "linear"


def render_page(
    tables: list[Table],
    missing: list[str],
    pictures: dict[str, bytes],
    histories: list[History],
    searches: list[StudySection],
) -> str:
    environment = Environment(
        loader=PackageLoader("gcm_ray.report.html"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    return environment.get_template("report.html").render(
        tables=tables,
        note=NOTE,
        missing=missing,
        pictures={title: base64.b64encode(png).decode() for title, png in pictures.items()},
        specs=[(h.label, spec) for h in histories if (spec := winner_spec(h))],
        searches=searches,
        frame=charts,
        listed=FAILURES_LISTED,
    )
