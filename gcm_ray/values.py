"""Defines the types of a trial's parameters and losses, which methods make and records keep."""

Value = bool | int | float | str
Losses = dict[str, list[float | None]]  # A value per epoch, or None where the term was idle.
# trials.parquet has these columns beside one for each parameter, so no parameter may take one.
TRIAL_COLUMNS = (
    *("dataset", "method", "class_split", "trial", "state", "score", "seconds", "winner"),
    *("omega", "error", "kl", "probe", "consistency"),
)
