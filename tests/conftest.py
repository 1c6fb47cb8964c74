import logging
import uuid

import pytest
import torch
from hypothesis import settings

from tests.backbones import write_image_text_backbone, write_timm_backbone

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
settings.load_profile("seeded")
torch.set_num_threads(1)


@pytest.fixture(autouse=True, scope="session")
def own_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(autouse=True)
def own_folders(tmp_path, monkeypatch):
    """No test reads or writes the user's runs, data or cluster."""
    monkeypatch.setenv("GCM_RAY_RUNS", str(tmp_path / "runs"))
    monkeypatch.setenv("GCM_RAY_DATA", str(tmp_path / "data"))
    monkeypatch.delenv("RAY_ADDRESS", raising=False)


@pytest.fixture(scope="module")
def local_ray():
    """One Ray for a module's sweeps, started as the product starts it."""
    from gcm_ray.sweeping.on_ray.connection import connect

    with connect("local"):
        yield


@pytest.fixture
def float64():
    torch.set_default_dtype(torch.float64)
    yield
    torch.set_default_dtype(torch.float32)


@pytest.fixture
def aws_credentials(monkeypatch, tmp_path):
    """Made-up ones, so that no client looks for real ones."""
    for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"):
        monkeypatch.setenv(name, "testing")
    for name in ("AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE"):
        monkeypatch.setenv(name, str(tmp_path / "absent"))
    monkeypatch.delenv("AWS_PROFILE", raising=False)
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setenv("no_proxy", "127.0.0.1")


@pytest.fixture
def bucket(aws_credentials):
    """A bucket on moto's S3 server. Gives the address of a folder in it."""
    import boto3
    from moto.server import ThreadedMotoServer

    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    endpoint, name = "{}:{}".format(*server.get_host_and_port()), uuid.uuid4().hex
    boto3.client("s3", "us-east-1", endpoint_url=f"http://{endpoint}").create_bucket(Bucket=name)
    yield (
        lambda path: f"s3://{name}/{path}?scheme=http&endpoint_override={endpoint}&region=us-east-1"
    )
    server.stop()


@pytest.fixture(scope="session")
def timm_folder(tmp_path_factory):
    return write_timm_backbone(tmp_path_factory.mktemp("backbones") / "tiny-vit")


@pytest.fixture(scope="session")
def image_text_folder(tmp_path_factory):
    return write_image_text_backbone(tmp_path_factory.mktemp("backbones") / "tiny-clip")
