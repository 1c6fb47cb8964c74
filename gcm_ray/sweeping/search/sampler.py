"""Asks Optuna's TPE sampler for a study's next parameters, and tells it the results."""

import random
import zlib
from collections.abc import Collection, Mapping, Sequence

import optuna
from optuna.trial import TrialState

from gcm_ray.spec.space import Choice, Dimension, Point, Space
from gcm_ray.store.records import State
from gcm_ray.values import Value

RANDOM_TRIALS = 5  # Optuna's default of 10 would leave a short sweep purely random.

optuna.logging.set_verbosity(optuna.logging.WARNING)

PointKey = frozenset[tuple[str, Value]]


def key_of(point: Mapping[str, Value]) -> PointKey:
    return frozenset(point.items())


def _suggest(trial: optuna.Trial, name: str, dimension: Dimension) -> Value:
    if isinstance(dimension, Choice):
        choice = trial.suggest_categorical(name, dimension.values)
        assert choice is not None
        return choice
    if dimension.is_whole:
        return trial.suggest_int(name, int(dimension.low), int(dimension.high), log=dimension.log)
    return trial.suggest_float(name, dimension.low, dimension.high, log=dimension.log)


class Sampler:
    """Proposes points of one space, from the results that it has been told."""

    def __init__(self, space: Space, seed: str, sign: int) -> None:
        self._space, self._seed = space, seed
        self._study = optuna.create_study(direction="maximize" if sign > 0 else "minimize")
        self._open: dict[int, optuna.Trial] = {}

    def propose(self, number: int, taken: Collection[PointKey]) -> Point | None:
        """Returns a point that is not `taken`, or None if the space has no other."""
        # A seed per trial: a resumed study proposes what an unbroken one would have.
        seed = zlib.crc32(f"{self._seed}/{number}".encode())
        self._study.sampler = optuna.samplers.TPESampler(seed=seed, n_startup_trials=RANDOM_TRIALS)
        trial, point = self._ask()
        if key_of(point) not in taken:
            self._open[number] = trial
            return point
        self._study.tell(trial, state=TrialState.FAIL)
        others = self._space.points(len(taken) + 1, random.Random(seed))
        other = next((each for each in others if key_of(each) not in taken), None)
        return None if other is None else self.adopt(number, other)

    def adopt(self, number: int, values: Mapping[str, Value]) -> Point:
        """Open a trial whose values are already decided."""
        self._study.enqueue_trial({n: values[n] for n in self._space.dimensions if n in values})
        self._open[number], point = self._ask()
        return point

    def tell(self, number: int, state: State, scores: Sequence[float]) -> None:
        """`scores` holds a complete trial's one, or a pruned trial's at each step."""
        if (trial := self._open.pop(number, None)) is None:
            return  # It was never opened, or it ran again only to restore its files.
        if state == "complete":
            self._study.tell(trial, scores[-1])
        elif state == "pruned":
            for step, score in enumerate(scores):
                trial.report(score, step)
            self._study.tell(trial, state=TrialState.PRUNED)
        else:
            self._study.tell(trial, state=TrialState.FAIL)

    def _ask(self) -> tuple[optuna.Trial, Point]:
        trial = self._study.ask()
        point: Point = {}
        for name, dimension in self._space.active(point):
            point[name] = _suggest(trial, name, dimension)
        return trial, point
