import json
from types import SimpleNamespace

import pytest

from gcm_ray.errors import UserError
from gcm_ray.store import lease
from gcm_ray.store.folder import Folder
from gcm_ray.store.lease import Lease, live_host


@pytest.fixture(params=["disk", "s3"])
def folder(request, tmp_path, monkeypatch):
    monkeypatch.setattr(lease, "BEAT_SECONDS", 0.05)
    monkeypatch.setattr(lease, "EXPIRY_SECONDS", 3600)  # A wait for this fails the test.
    return Folder.at(
        request.getfixturevalue("bucket")("run") if request.param == "s3" else tmp_path
    )


def move_to_another_machine(monkeypatch, tmp_path):
    monkeypatch.setattr(lease, "user_cache_path", lambda _: tmp_path / "elsewhere")


def test_a_live_driver_keeps_out_others_here_and_elsewhere(folder, monkeypatch, tmp_path):
    with Lease(folder) as first:
        with pytest.raises(UserError, match="Another sweep on this machine"), Lease(folder):
            pass
        move_to_another_machine(monkeypatch, tmp_path)
        with pytest.raises(UserError, match=f"Another sweep on {live_host(folder)}"), Lease(folder):
            pass
        first.check()
    assert live_host(folder) is None


def leave_a_dead_claim(folder):
    with Lease(folder):
        claim = folder.read(lease.FILE)
    folder.write(lease.FILE, claim)


def test_a_dead_claim_from_this_machine_causes_no_wait(folder):
    leave_a_dead_claim(folder)
    with Lease(folder) as second:
        second.check()


def test_a_dead_claim_from_another_machine_expires(folder, monkeypatch, tmp_path):
    leave_a_dead_claim(folder)
    move_to_another_machine(monkeypatch, tmp_path)
    monkeypatch.setattr(lease, "EXPIRY_SECONDS", 0.3)
    with Lease(folder) as second:
        second.check()


def test_a_replaced_driver_stops_and_leaves_the_new_claim(folder, monkeypatch):
    monkeypatch.setattr(lease, "BEAT_SECONDS", 3600)
    with Lease(folder) as suspended:
        folder.write(lease.FILE, json.dumps({"id": "another"}).encode())
        with pytest.raises(UserError, match="took over"):
            suspended.check()
    assert folder.has(lease.FILE)


def test_a_beat_between_a_readers_two_requests_leaves_the_lease_whole(bucket, monkeypatch):
    folder = Folder.at(bucket("run"))
    monkeypatch.setattr(lease, "BEAT_SECONDS", 3600)
    monkeypatch.setattr(lease, "time", SimpleNamespace(time=iter([1.5, 2.123456]).__next__))
    with (
        Lease(folder) as held,
        folder.filesystem.open_input_file((folder / lease.FILE).path) as file,
    ):
        held._beat()
        assert json.loads(file.read())["time"] == 2.123456
