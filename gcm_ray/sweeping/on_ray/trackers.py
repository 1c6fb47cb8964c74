"""Passes a job's parameters and figures to TensorBoard, MLflow or W&B, by Tune's callbacks."""

import os
from abc import ABC, abstractmethod
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

from gcm_ray.sweeping.on_ray import private_api
from gcm_ray.values import Value

STEP = "training_iteration"  # Where Tune's callbacks look for it.


@dataclass(eq=False)
class TrackedJob:
    """Stands in for Tune's `Trial`, whose name and id would be new in every attempt."""

    name: str
    trial_id: str
    experiment_dir_name: str  # The study's label.
    path: str  # Within a tracker's folder.
    config: dict[str, Value]
    local_path: str = ""

    @property
    def evaluated_params(self) -> dict[str, Value]:
        return self.config

    def init_local_path(self) -> None:
        Path(self.local_path).mkdir(parents=True, exist_ok=True)

    def __str__(self) -> str:
        return self.name


class Tracker(ABC):
    """Calls one of Tune's logger callbacks."""

    module: ClassVar[str]
    callback: Any

    def __init__(self, run_name: str, folder: Path) -> None:
        self.run_name, self.folder = run_name, folder

    @property
    @abstractmethod
    def place(self) -> str:
        """Where the user should look."""

    @abstractmethod
    def open(self) -> None:
        """Sets `callback`."""

    def start(self, job: TrackedJob) -> None:
        self.callback.log_trial_start(job)

    def log(self, job: TrackedJob, step: int, figures: dict[str, float]) -> None:
        self.callback.log_trial_result(step, job, figures | {STEP: step})

    def add_params(self, job: TrackedJob, params: dict[str, Value]) -> None:
        job.config |= params

    def end(self, job: TrackedJob, failed: bool) -> None:
        self.callback.log_trial_end(job, failed)

    def close(self) -> None:
        self.callback.on_experiment_end([])


class TensorBoard(Tracker):
    """Writes a folder of event files for each job."""

    module = "tensorboardX"

    @property
    def place(self) -> str:
        return str(self.folder)

    def open(self) -> None:
        from ray.tune.logger import TBXLoggerCallback

        self.callback = TBXLoggerCallback()

    def start(self, job: TrackedJob) -> None:
        job.local_path = str(self.folder / job.path)
        super().start(job)


class Mlflow(Tracker):
    """Keeps an experiment for the run, in the user's store or else in a file of its own."""

    module = "mlflow"

    @property
    def place(self) -> str:
        return "$MLFLOW_TRACKING_URI" if os.environ.get("MLFLOW_TRACKING_URI") else self._own_store

    @property
    def _own_store(self) -> str:
        return f"sqlite:///{self.folder / 'mlflow.db'}".replace("%", "%25").replace("?", "%3F")

    def open(self) -> None:
        import mlflow
        from ray.air.integrations.mlflow import MLflowLoggerCallback

        store = os.environ.get("MLFLOW_TRACKING_URI") or self._own_store
        name = os.environ.get("MLFLOW_EXPERIMENT_NAME") or self.run_name
        self.callback = MLflowLoggerCallback(store, experiment_name=name)
        self.callback.setup()
        self._client = mlflow.MlflowClient(store)
        self._logged: dict[TrackedJob, float] = {}  # The last step of an earlier attempt.

    def start(self, job: TrackedJob) -> None:
        experiment = self.callback.mlflow_util.experiment_id
        for run in self._client.search_runs([experiment], f"tags.job = '{job.trial_id}'"):
            private_api.continue_mlflow_run(self.callback, job, run.info.run_id)
            self._client.update_run(run.info.run_id, "RUNNING")
            self._logged[job] = run.data.metrics.get(STEP, 0)
        self.callback.tags = {"job": job.trial_id, "study": job.experiment_dir_name}
        super().start(job)

    def log(self, job: TrackedJob, step: int, figures: dict[str, float]) -> None:
        if step > self._logged.get(job, 0):
            super().log(job, step, figures)

    def add_params(self, job: TrackedJob, params: dict[str, Value]) -> None:
        job.config = params
        self.callback.log_trial_start(job)


class Wandb(Tracker):
    """Keeps a project for the run, with a group for each study. Tune logs from Ray actors."""

    module = "wandb"

    @property
    def place(self) -> str:
        return f"the project {self._project}"

    @property
    def _project(self) -> str:
        allowed = self.run_name.translate(dict.fromkeys(map(ord, "/\\#?%:"), "-"))
        return os.environ.get("WANDB_PROJECT") or allowed

    def open(self) -> None:
        from ray.air.integrations.wandb import WandbLoggerCallback

        quiet = {"silent": True, "console": "off", "x_disable_stats": True, "x_disable_meta": True}
        self.callback = WandbLoggerCallback(
            self._project, log_config=True, resume="allow", settings=quiet
        )
        own = {name: value for name, value in os.environ.items() if name.startswith("WANDB_")}
        private_api.set_wandb_variables(self.callback, own)
        self.callback.setup()

    def start(self, job: TrackedJob) -> None:
        job.local_path = str(self.folder)
        super().start(job)

    def add_params(self, job: TrackedJob, params: dict[str, Value]) -> None:
        self.callback.log_trial_result(0, job, {"config": params})

    def end(self, job: TrackedJob, failed: bool) -> None:
        try:
            private_api.check_wandb_actor(self.callback, job)
        finally:
            super().end(job, failed)


TRACKERS: dict[str, type[Tracker]] = {"tensorboard": TensorBoard, "mlflow": Mlflow, "wandb": Wandb}
