"""A new user's path, from a wheel and an empty folder."""

import os
import shutil
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import pandas as pd
import pytest
from huggingface_hub import constants, try_to_load_from_cache
from ray.autoscaler._private.util import hash_runtime_conf
from ruamel.yaml import YAML

from tests.helpers import REAL_DATA, REPOSITORY, documented, needs_real_data


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    """An environment with our wheel in it. The dependencies are this one's, to spare 5 GB."""
    folder = tmp_path_factory.mktemp("installed")
    for name in ("gcm_ray", "sweeps", "cluster"):
        shutil.copytree(REPOSITORY / name, folder / "source" / name, symlinks=True)
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(REPOSITORY / name, folder / "source")
    pip, alone = [sys.executable, "-m", "pip", "-q"], ["--no-deps", "--no-index"]
    build = [*pip, "wheel", *alone, "--no-build-isolation", "./source"]
    subprocess.run(build, cwd=folder, check=True)
    shutil.rmtree(folder / "source")
    venv.create(folder / "env", symlinks=True)
    python = ["--python", folder / "env/bin/python"]
    subprocess.run([*pip, *python, "install", *alone, *folder.glob("*.whl")], check=True)
    (site,) = folder.glob("env/lib/*/site-packages")
    (site / "dependencies.pth").write_text(sysconfig.get_path("purelib"))
    return folder / "env"


@pytest.fixture
def shell(installed, tmp_path, monkeypatch):
    monkeypatch.delenv("GCM_RAY_RUNS")
    monkeypatch.setenv("PYTHONPATH", str(REPOSITORY / "tests/startup"))
    monkeypatch.setenv("PATH", f"{installed}/bin{os.pathsep}{os.environ['PATH']}")

    def run(script):
        ran = subprocess.run(["bash", "-ec", script], cwd=tmp_path, capture_output=True, text=True)
        assert ran.returncode == 0, ran.stderr
        return ran.stdout

    return run


@pytest.fixture
def backbone(monkeypatch):
    if not try_to_load_from_cache("timm/resnet18.a1_in1k", "model.safetensors"):
        pytest.skip("needs the weights that `make backbone` downloads")
    monkeypatch.setenv("HF_HOME", constants.HF_HOME)
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")


def names_in(folder):
    return sorted(file.name for file in folder.iterdir())


def test_init_writes_the_shipped_files_and_keeps_the_users(shell, installed, tmp_path):
    shell("gcm-ray init && echo mine > sweeps/quickstart.yaml && gcm-ray init")
    assert (tmp_path / "sweeps/quickstart.yaml").read_text() == "mine\n"
    for folder in ("sweeps", "cluster"):
        assert names_in(tmp_path / folder) == names_in(REPOSITORY / folder)
    mounts = YAML(typ="safe").load(tmp_path / "cluster/aws.yaml")["file_mounts"]
    assert all((tmp_path / source).exists() for source in mounts.values())
    assert Path(mounts["~/gcm-ray/gcm_ray"]).is_relative_to(installed)


@pytest.mark.parametrize("origin", ["checkout", "wheel"])
def test_a_node_that_holds_only_the_mounts_is_hashed_and_set_up(shell, tmp_path, origin):
    """As `ray up` copies them, links and all, and as the head's autoscaler then reads them."""
    shell("gcm-ray init")
    folder, home = REPOSITORY if origin == "checkout" else tmp_path, tmp_path / "node"
    config = YAML(typ="safe").load(folder / "cluster/aws.yaml")
    (home / "gcm-ray").mkdir(parents=True)
    mounts = {home / target.removeprefix("~/"): s for target, s in config["file_mounts"].items()}
    for target, source in mounts.items():
        subprocess.run(["cp", "-RP", folder / source, target], check=True)
    hash_runtime_conf({str(path): str(path) for path in mounts}, None, [], True)

    (setup,) = config["setup_commands"]
    offline = "PIP_NO_INDEX=1 PIP_NO_DEPS=1 PIP_NO_BUILD_ISOLATION=0"
    pip = f'pip() {{ {offline} {sys.executable} -m pip "$@" -q --target {home}/site; }}'
    shell(f"export HOME={home} TMPDIR={home}; {pip}; {setup}")
    assert names_in(home / "site/gcm_ray/shipped/sweeps") == names_in(REPOSITORY / "sweeps")
    assert (home / "site/gcm_ray/report/html/templates/report.html").exists()


def test_the_shell_completes_commands_and_options(shell):
    ask = "_GCM_RAY_COMPLETE=complete_bash COMP_WORDS='gcm-ray {}' COMP_CWORD={} gcm-ray"
    assert shell(ask.format("pre", 1)).split() == ["predict"]
    assert shell(ask.format("data build --att", 3)).split() == ["--attributes"]


@needs_real_data
def test_the_manuals_commands_take_birds_from_images_to_predictions(shell, tmp_path, backbone):
    shutil.copytree(REAL_DATA / "birds", tmp_path / "birds")
    commands = documented("docs/own-data.md", "sh")[0]
    (program,) = documented("docs/own-data.md", "python")
    quicker = "--set folds=2 --set seeds=1"
    printed = shell(commands.replace("--set seeds=1", quicker)).splitlines()
    mallards = pd.read_csv(tmp_path / "mallards.csv")
    assert list(mallards.file) == names_in(tmp_path / "birds/images/Mallard")

    results = pd.read_parquet(tmp_path / "runs/my-birds/summary/results.parquet")
    results = results[results.method == "gcm-cf"].set_index("metric")["mean"]
    assert dict(map(str.split, printed[-5:])) == {
        name: f"{results[name]:.2f}" for name in ("U", "S", "H", "CVb", "AUROC")
    }
    assert results["T1"] > 40  # Chance is 25.
    built = pd.read_csv(tmp_path / "test.csv").query("label == 'Mallard'")
    tested_refit = "runs/my-birds/summary/best/my-birds/gcm-cf/evaluated"
    shell(f"gcm-ray predict {tested_refit} birds/images/Mallard --out tested.csv")
    margins = pd.read_csv(tmp_path / "tested.csv").margin
    assert list(margins) == pytest.approx(list(built.margin), abs=1e-2)
    assert set(mallards.prediction) == {"Mallard"}  # The final model has learned the class.

    (tmp_path / "program.py").write_text(program + "import sys\nassert 'ray' not in sys.modules")
    assert shell("python program.py").strip() == str(list(mallards.prediction))
