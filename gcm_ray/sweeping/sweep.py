"""Joins a plan to its run: the data, the records and the scheduler that every runner needs."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from gcm_ray.data.sources import resolve_data_root
from gcm_ray.spec.plan import Plan, load_plan
from gcm_ray.store.folder import Folder, file_name
from gcm_ray.store.run import Run, runs_root
from gcm_ray.sweeping.loading import CheckedData
from gcm_ray.sweeping.search.recording import Recorder
from gcm_ray.sweeping.search.scheduler import SweepScheduler

Location = str | Path


def prepare(
    spec: Location,
    out: Location | None,
    overrides: Sequence[str],
    data_root: Location | None,
    suffix: str = "",
) -> tuple[Plan, Run]:
    """Returns a spec's plan and its run, which without `out` is named after the spec."""
    plan = load_plan(Path(spec), overrides, resolve_data_root(data_root))
    folder = runs_root() / file_name(Path(spec).stem + suffix) if out is None else Folder.at(out)
    return plan, Run(folder)


class Sweep:
    """Reads what the run holds, and knows which jobs are left. A runner then asks for them."""

    def __init__(self, plan: Plan, run: Run, data: Mapping[str, CheckedData]) -> None:
        self.plan, self.run = plan, run
        self.datasets = {name: each.dataset for name, each in data.items()}
        self.recorder = Recorder(run, plan, data)
        self.scheduler = SweepScheduler(plan, self.recorder)
        self.histories = list(self.recorder.histories.values())
