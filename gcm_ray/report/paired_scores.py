"""Compare a trial with its study's best trial on the validation data that both were scored on."""

from statistics import fmean
from typing import NamedTuple

from gcm_ray.store.records import TrialRecord


class PairedScore(NamedTuple):
    """Holds two trials' scores on the same folds, or at the same pruning step of one fold."""

    score: float
    reference_score: float
    scope: str  # What both cover, as "2 of 6 folds".

    @property
    def difference(self) -> float:
        return self.score - self.reference_score


def pair_scores(trial: TrialRecord, reference: TrialRecord) -> PairedScore | None:
    """Pair `trial` with the complete trial `reference`. Return None if they share no score."""
    if trial.score is None or reference.score is None:
        return None
    fold_count = len(reference.fold_scores)
    if fold_count > 1:
        shared_count = len(trial.fold_scores)
        reference_score = fmean(reference.fold_scores[:shared_count])
        return PairedScore(trial.score, reference_score, f"{shared_count} of {fold_count} folds")
    if trial.state == "complete":
        return PairedScore(trial.score, reference.score, "after training")
    # With one fold, a trial is pruned during training.
    step = len(trial.pruning_scores)
    if not 0 < step <= len(reference.pruning_scores):
        return None
    reference_score = reference.pruning_scores[step - 1]
    return PairedScore(trial.pruning_scores[-1], reference_score, f"pruning step {step}")
