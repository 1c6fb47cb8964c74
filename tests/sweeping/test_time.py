"""`--estimate`, and what a long sweep says while it runs."""

import io
import itertools
import re
import time
from dataclasses import replace

import pytest
from rich.console import Console
from typer.testing import CliRunner

import gcm_ray
from gcm_ray.cli.app import app
from gcm_ray.store.lease import Lease
from gcm_ray.sweeping.in_process import InProcessSweep
from gcm_ray.sweeping.progress import Progress
from tests.helpers import TINY, write_spec


def test_an_estimate_grows_with_the_work_and_writes_no_run(tmp_path, monkeypatch):
    ticks = itertools.count()
    monkeypatch.setattr(time, "perf_counter", lambda: next(ticks))  # Each timing gives one second.
    monkeypatch.setattr("torch.set_num_threads", lambda _: None)
    spec = str(write_spec(tmp_path, methods=["gcm-cf", "gaussian"], trials=1))

    def hours(epochs):
        options = ["--estimate", "--set", f"params.epochs={epochs}"]
        result = CliRunner().invoke(app, ["sweep", spec, *options])
        assert result.exit_code == 0, result.output
        assert re.search(r"toy / gaussian: .*takes [\d.]+ GiB", result.stdout, re.DOTALL)
        return float(re.search(r"([\d.]+) hours", result.stdout)[1])

    assert hours(100_000) == pytest.approx(10 * hours(10_000), rel=0.01)
    assert not (tmp_path / "runs").exists()


def test_an_estimate_gives_the_workers_traffic(tmp_path, monkeypatch):
    monkeypatch.setattr("torch.set_num_threads", lambda _: None)
    params = TINY | {"epochs": 10**6, "batch_size": 8}
    spec = str(write_spec(tmp_path, trials=1, params=params, resources={"workers": 2}))

    def gigabytes(every):
        arguments = ["sweep", spec, "--estimate", "--set", f"average_every={every}"]
        printed = CliRunner().invoke(app, arguments).stdout
        amount, unit = re.search(r"sends ([\d.]+) ([GT])B", printed).groups()
        return float(amount) * {"G": 1, "T": 1000}[unit]

    assert gigabytes(0) > 5 * gigabytes(100)


def test_workers_that_mostly_exchange_are_pointed_out_once(tmp_path):
    sweep, console = InProcessSweep(write_spec(tmp_path)), Console(file=io.StringIO())
    report = next(sweep.job_runner.run(job := sweep.scheduler.next_job()))
    with Progress(sweep, 1, console).showing("here") as refresh:
        for share, warnings in ((0.4, 0), (0.8, 1), (0.9, 1)):
            sweep.scheduler.on_report(job, replace(report, exchange_share=share))
            refresh()
            assert (
                len(re.findall("80% .* set `average_every`", console.file.getvalue())) == warnings
            )


def test_a_sweep_of_days_says_so_before_its_first_epoch_and_status_follows_it(
    tmp_path, monkeypatch
):
    monkeypatch.setattr("gcm_ray.sweeping.progress.ACTIVITY_SECONDS", 0)
    spec = write_spec(tmp_path, methods=["tf-vaegan"], params=TINY | {"epochs": 10**9}, folds=3)
    sweep, console = InProcessSweep(spec), Console(file=io.StringIO())
    reports = sweep.job_runner.run(job := sweep.scheduler.next_job())
    with Lease(sweep.run.folder), Progress(sweep, 1, console).showing("here") as refresh:
        for epoch in range(3):
            sweep.scheduler.on_report(job, next(reports))
            refresh()
            assert len(re.findall(r"will take about [\d.]+ days", console.file.getvalue())) == 1
            status = gcm_ray.status()
            assert status.running == {"toy / tf-vaegan": f"fold 1/3 epoch {epoch}/{10**9}"}
            assert re.fullmatch(r"running on .*, \d+ days, .* left", status.state)
    assert gcm_ray.status().running == {}
