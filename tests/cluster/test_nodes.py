"""Sweeps on several Ray nodes of this machine."""

import io
import json
import re
import subprocess
import sys

import numpy as np
import pyarrow.parquet as pq
import pytest
import torch

import gcm_ray
from gcm_ray.store.folder import Folder
from tests.cluster.loopback import Cluster, wait_for
from tests.helpers import TINY, write_image_folders, write_spec

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="Ray has clusters on Linux only")


def finish(process, code=0):
    out, err = process.communicate(timeout=200)
    assert process.returncode == code, out + err
    return out + err


def assert_two_nodes_extract_what_one_does(cluster, folder, backbone):
    """A part of the test below, since a cluster of its own would take as long again."""
    images = write_image_folders(folder / "images", per_class=20)
    build = ("data", "build", images, "--backbone", backbone, "--data-root", folder / "cache")
    assert "120 images" in finish(cluster.command(*build, "--out", folder / "spread"))
    gcm_ray.build_data(images, folder / "here", backbone=str(backbone))
    spread, here = (np.load(folder / name / "images.npz") for name in ("spread", "here"))
    for name in ("x_train", "x_test"):
        np.testing.assert_allclose(spread[name], here[name], atol=1e-5)


def test_a_two_node_ddp_sweep_survives_sigterm_and_sigkill_and_is_summarized_from_s3(
    tmp_path, bucket, timm_folder
):
    resources = {"workers": 2, "gpus": 0, "placement": "spread"}
    spec = write_spec(
        tmp_path,
        params=TINY | {"epochs": 30},
        search={"gp_lambda": [1, 10]},
        checkpoint_every=0.1,
        resources=resources,
    )
    run_directory = Folder.at(bucket("runs/spec"))

    def count_files(directory, suffix):
        entries = (run_directory / directory).entries(recursive=True)
        return sum(entry.base_name.endswith(suffix) for entry in entries)

    # By default a node drains for 30 seconds after SIGTERM, in which this sweep could finish.
    with Cluster(
        GCM_RAY_RUNS=bucket("runs"), RAY_GRACEFUL_SHUTDOWN_DRAIN_TIMEOUT_S="0.5"
    ) as cluster:
        cluster.start_head("--num-cpus=1")  # So that two workers need both nodes.
        second = cluster.add_node("--num-cpus=1")
        checked = finish(cluster.command("cluster", "check"))
        assert (
            len({line.split()[1] for line in checked.splitlines() if "storage work" in line}) == 2
        )

        assert float(re.search(r"carries ([\d.]+) Gb/s", checked)[1]) > 0

        assert_two_nodes_extract_what_one_does(cluster, tmp_path, timm_folder)

        sweep = cluster.command("sweep", spec)
        wait_for(lambda: count_files("checkpoints", "state.safetensors"))
        second.terminate()
        second.wait(timeout=60)
        replacement = cluster.add_node("--num-cpus=1")

        wait_for(lambda: count_files("records/trials", ".parquet") == 2)
        assert gcm_ray.status(bucket("runs/spec")).state.startswith("running")
        cluster.kill(replacement)
        cluster.add_node("--num-cpus=1")
        output = finish(sweep)
    assert re.search(r"trial \d crashed: its (node was preempted|worker process died)", output)
    assert "refit with seed 0 crashed" in output
    assert re.findall(r"trial (\d) complete", output) == ["0", "1"]
    summary = gcm_ray.summarize(bucket("runs/spec"))
    assert summary.missing == []
    trials = pq.read_table(io.BytesIO(Folder.at(summary.folder).read("trials.parquet")))
    trials = trials.to_pandas().query("method == 'gcm-cf'")
    assert sorted(zip(trials.trial, trials.state, strict=True)) == [
        (0, "complete"),
        (1, "complete"),
    ]
    assert summary.rows[0].statistics["AUROC"].mean > 60
    assert Folder.at(summary.folder).has("best/toy/gcm-cf/model.safetensors")


def test_a_sweep_scales_up_from_a_head_with_no_workers(tmp_path):
    node = {"node_config": {}, "min_workers": 0}
    config = {
        "cluster_name": "fake",
        "max_workers": 2,
        "provider": {
            "type": "fake_multinode",
            "use_node_id_as_ip": True,
            "disable_node_updaters": True,
            "disable_launch_config_check": True,
        },
        "head_node_type": "ray.head.default",
        "available_node_types": {
            "ray.head.default": node | {"resources": {"CPU": 0}, "max_workers": 0},
            "gpu": node
            | {
                "resources": {"CPU": 1, "GPU": 1, "object_store_memory": 200_000_000},
                "max_workers": 2,
            },
        },
        "auth": {},
        "file_mounts": {},
        "cluster_synced_files": [],
        "idle_timeout_minutes": 5,
        **{
            f"{when}_commands": []
            for when in (
                "initialization",
                "setup",
                "head_setup",
                "worker_setup",
                "head_start_ray",
                "worker_start_ray",
            )
        },
    }
    spec = write_spec(tmp_path, trials=3, search={"gp_lambda": [1, 10, 100]})
    with Cluster(RAY_FAKE_CLUSTER="1", AUTOSCALER_UPDATE_INTERVAL_S="1") as cluster:
        config["provider"]["gcs_address"] = cluster.address
        (tmp_path / "fake.yaml").write_text(json.dumps(config))
        cluster.start_head(
            "--num-cpus=0", "--num-gpus=0", f"--autoscaling-config={tmp_path / 'fake.yaml'}"
        )
        refused = finish(cluster.command("sweep", spec, "--set", "resources.workers=3"), code=2)
        assert "can hold 2 at most" in refused
        printed = finish(cluster.command("sweep", spec))
    assert "2 at a time, each on 0.25 GPU" in printed
    assert ("cannot use its GPU" in printed) != torch.cuda.is_available()
    assert "There is room for 0 now" in printed
    assert gcm_ray.status().state == "finished"


@pytest.mark.skipif(
    sys.platform != "linux"
    or subprocess.run(["unshare", "--mount", "true"], check=False).returncode,
    reason="needs a mount namespace",
)
def test_storage_that_a_node_lacks_is_refused_before_training(tmp_path):
    (runs := tmp_path / "runs").mkdir()
    hiding_the_runs = (
        "unshare",
        "--mount",
        "sh",
        "-c",
        'mount -t tmpfs none "$0" && exec "$@"',
        runs,
    )
    with Cluster() as cluster:
        cluster.start_head("--num-cpus=1")
        cluster.add_node("--num-cpus=1", inside=hiding_the_runs)
        assert "cannot see" in finish(cluster.command("sweep", write_spec(tmp_path)), code=2)
    assert not (runs / "spec/records/starts").exists()
