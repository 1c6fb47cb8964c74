"""Proposes a study's trials: the values to train with, and those to score that training with."""

from collections import Counter, defaultdict
from collections.abc import Mapping
from statistics import fmean

from gcm_ray.choice import RECIPE
from gcm_ray.spec.entries import Study
from gcm_ray.spec.space import Point, Space
from gcm_ray.store.history import History
from gcm_ray.store.records import StartRecord, TrialRecord
from gcm_ray.sweeping.search.first_steps import first_step
from gcm_ray.sweeping.search.sampler import PointKey, Sampler, key_of
from gcm_ray.values import Value

RECENT_TRIALS = 12  # Whose scorings guide the next ones. More would slow a long sweep down.


class Proposer:
    """Keeps what a study has tried. Trial 0 has the recipe's values and no other scoring."""

    def __init__(self, study: Study, history: History, seed: int, asked: int) -> None:
        self._study, self._history, self._seed = study, history, str(seed)
        self._space, self.rounds = study.training_space, study.rounds(asked)
        self._sampler = Sampler(self._space, self._seed, history.sign)
        self.uses: Counter[PointKey] = Counter()  # Of each training, in the order of first use.
        self._spent: set[PointKey] = set()
        self._scored: dict[PointKey, set[PointKey]] = defaultdict(set)

    def is_recipes_training(self, number: int) -> bool:
        return number <= self._study.repeats_recipe

    def training_of(self, values: Mapping[str, Value]) -> PointKey:
        return key_of(self._space.point_in(values))

    def may_use(self, training: PointKey) -> bool:
        return training not in self._spent

    def adopt(self, start: StartRecord) -> None:
        """Takes up a trial of an earlier attempt."""
        if self._counts(start.trial):
            self._sampler.adopt(start.trial, start.params)
            self._use(start.params, start.scorings)

    def tell(self, record: TrialRecord) -> None:
        scores = [record.score or 0.0] if record.state == "complete" else record.pruning_scores
        self._sampler.tell(record.trial, record.state, scores)

    def propose(
        self, number: int, closed_form: Point, borrowed: PointKey | None
    ) -> tuple[dict[str, Value], list[Point]]:
        """Returns a trial's values and scorings, given the `closed_form`'s best values.

        It has a `borrowed` training, if one is given.
        """
        space = self._study.space
        first = {**space.base, **space.first_point()}
        if not self._counts(number):
            return first, [{}]
        first |= {n: v for n, v in closed_form.items() if n not in self._space.dimensions}
        if self.is_recipes_training(number):
            point: Point | None = self._sampler.adopt(number, first)
        elif borrowed is not None:
            point = self._sampler.adopt(number, dict(borrowed))
        elif (step := self._first_step(number, first, closed_form)) is not None:
            point = self._sampler.adopt(number, step)
        else:
            point = self._sampler.propose(number, self._spent)
        values = first | (point or {})
        scoring_space = self._study.scoring_space.part(space.dimensions, values)
        values |= (own := scoring_space.first_point())
        scorings: list[Point] = [{}]
        if own and self._study.scorings:
            scorings = [own, *self._other_scorings(number, scoring_space, own)]
        self._use(values, scorings)
        return values, scorings

    def _first_step(self, number: int, start: Point, hints: Point) -> Point | None:
        place = number - 1 - self._study.repeats_recipe
        step = first_step(self._history, start, self._space, place, hints)
        return None if step is None or key_of(step) in self.uses else step

    def _counts(self, number: int) -> bool:
        """Trial 0 tells the search nothing if trial 1 has its training, better scored."""
        return number != RECIPE or not self._study.repeats_recipe

    def _use(self, values: Mapping[str, Value], scorings: list[Point]) -> None:
        self.uses[training := self.training_of(values)] += 1
        self._scored[training].update(map(key_of, scorings))
        if self.uses[training] >= self.rounds:
            self._spent.add(training)

    def _other_scorings(self, number: int, space: Space, own: Point) -> list[Point]:
        """Returns the winner's so far, and new ones where others have led the recipe's most."""
        history, found = self._history, []
        taken = {key_of(own), *self._scored[self.training_of(space.base)]}
        if history.winner and key_of(best := space.point_in(history.winner.params)) not in taken:
            found.append(best)
        sampler, told = Sampler(space, f"{self._seed}/{number}", history.sign), 0
        for _, trial in sorted(history.trials.items())[-RECENT_TRIALS:]:
            if trial.scoring_metric == history.study.objective:
                for point, scores in zip(trial.scorings, trial.scoring_scores, strict=False):
                    lead = fmean(scores) - fmean(trial.scoring_scores[RECIPE][: len(scores)])
                    sampler.adopt(told := told - 1, trial.params | point)
                    sampler.tell(told, "complete", [lead])
        for place in range(self._study.new_scorings(number)):
            if (new := sampler.propose(place, taken.union(map(key_of, found)))) is not None:
                found.append(new)
        return found
