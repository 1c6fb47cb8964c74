import html
import os
import re
import shutil
import subprocess
from pathlib import Path

import optuna
import pytest
from optuna_dashboard import wsgi
from werkzeug.test import Client

import gcm_ray
from gcm_ray.sweeping.in_process import InProcessSweep
from gcm_ray.sweeping.sweep import prepare
from tests.helpers import write_spec

NAME = '</pre><script>document.title="x"</script><img src=y>'


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    folder = tmp_path_factory.mktemp("page")
    search = {"rho": [0, 1], "gp_lambda": {"low": 1, "high": 100, "log": True}}
    methods = [
        {"name": NAME, "method": "gcm-cf", "search": search},
        {"name": "wild", "method": "relation-net", "search": {"lr": [0.001, 1e30]}},
        "gaussian",
    ]
    spec = write_spec(folder, methods=methods, trials=7, omega={"low": -3, "high": 1})
    sweep = InProcessSweep(spec, out=folder / "run")
    sweep.work()
    gcm_ray.summarize(folder / "run")
    return folder, [history for history in sweep.histories if not history.parts]


def test_the_page_has_every_part_and_nothing_from_outside(finished):
    folder, (ours, wild, _) = finished
    page = (folder / "run/summary/report.html").read_text()
    assert not re.search(r'(src|href)="(?!data:|#)', page)
    assert html.escape(wild.trials[1].error) in page
    for part in ("against gp_lambda", "plain/kl against epoch", "probe"):
        assert part in page
    assert "Parameter importance" not in page  # Seven trials would rank by chance.
    assert ours.study.definition["data"] in page
    assert f"torch {ours.study.versions['torch']}" in page


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium")
def test_in_a_browser_a_name_stays_text(finished, tmp_path):
    quiet = ["background-networking", "component-update", "sync", "quic", "gpu"]
    command = ["chromium", "--headless", "--no-first-run", *(f"--disable-{q}" for q in quiet)]
    command += ["--host-resolver-rules=MAP * ~NOTFOUND", f"--user-data-dir={tmp_path}"]
    command += ["--no-sandbox"] * (os.geteuid() == 0)
    address = (finished[0] / "run/summary/report.html").as_uri()
    dom = subprocess.check_output([*command, "--dump-dom", address], text=True, timeout=120)
    assert f"<td>{html.escape(NAME, quote=False)}</td>" in dom
    assert "<title>gcm-ray report</title>" in dom
    assert (dom.count("<script"), dom.count("<img")) == (0, 1)
    assert dom.count("<svg") > 20


def test_the_winners_spec_trains_the_winner(finished, tmp_path):
    folder, (ours, *_) = finished
    page = (folder / "run/summary/report.html").read_text()
    spec = folder / "winner.yaml"
    spec.write_text(html.unescape(re.search(r"<pre>(.*?)</pre>", page, re.DOTALL)[1]))
    (study,) = prepare(spec, None, (), None)[0].without_search(None, None).studies
    assert study.space.base == ours.winner.params
    again = InProcessSweep(spec, "trials=1")
    again.work()
    assert again.histories[0].tested_refits[0].metrics == ours.tested_refits[0].metrics


def test_optuna_dashboard_opens_the_studies(finished):
    folder, (ours, *_) = finished
    backend = optuna.storages.journal.JournalFileBackend(str(folder / "run/summary/optuna.log"))
    storage = optuna.storages.JournalStorage(backend)
    study = optuna.load_study(study_name=ours.label, storage=storage)
    expected = [t.score if t.state == "complete" else None for t in ours.trials.values()]
    assert [t.value for t in study.trials] == expected
    assert all(("gp_lambda" in t.params) == bool(t.params["rho"]) for t in study.trials)
    dashboard = Client(wsgi(str(folder / "run/summary/optuna.log")))
    assert len(dashboard.get("/api/studies").json["study_summaries"]) == 3
    trials = dashboard.get("/api/studies/1").json["trials"]
    assert [trial["state"] for trial in trials] == ["Complete", "Fail"]


def test_importance_is_ranked_only_from_enough_trials_and_an_idle_z_is_remarked(tmp_path):
    search = {"shrinkage": {"low": 0.1, "high": 9}, "ridge": {"low": 0.1, "high": 9}}
    methods = [
        {"name": "gaussian", "search": search},
        {"name": "gcm-cf", "search": {"beta": [100.0]}},
    ]
    InProcessSweep(write_spec(tmp_path, methods=methods, trials=20)).work()
    page = Path(gcm_ray.summarize().folder, "report.html").read_text()
    assert page.count("Parameter importance") == 1
    assert "z is all but unused" in page
    assert "Quoted rows" not in page
