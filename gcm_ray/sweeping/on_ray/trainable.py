"""Defines the Tune actor."""

import time
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from ray import tune

from gcm_ray.sweeping.on_ray.data_references import DataReferences
from gcm_ray.sweeping.on_ray.resources import Allocation
from gcm_ray.training.job import EpochReport

REPORT_SECONDS = 1.0


class JobTrainable(tune.Trainable):
    """Runs one job after another, in its own process or on its DDP workers."""

    def setup(  # type: ignore[override]
        self, config: dict[str, Any], references: DataReferences, allocation: Allocation
    ) -> None:
        self._ddp_workers = None
        if allocation.workers > 1:
            # Only DDP pays for importing Ray Train.
            from gcm_ray.sweeping.on_ray.ddp_workers import DdpWorkers

            self._ddp_workers = DdpWorkers(references, allocation)
        self._runner = self._ddp_workers or references.job_runner(allocation)
        self.reset_config(config)

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        self._reports: Iterator[EpochReport | None] = self._runner.run(new_config["job"])
        self._new_losses: dict[int, dict[str, float]] = {}  # Also of reports that are skipped.
        return True

    def step(self) -> dict[str, Any]:
        deadline = time.monotonic() + REPORT_SECONDS
        while report := next(self._reports):
            self._new_losses |= report.new_losses
            if report.needs_decision or time.monotonic() > deadline:
                report, self._new_losses = replace(report, new_losses=self._new_losses), {}
                break
        return {"report": report}

    def cleanup(self) -> None:
        if ddp_workers := getattr(self, "_ddp_workers", None):
            ddp_workers.close()
