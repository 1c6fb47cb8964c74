import io
import threading
import zipfile
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from gcm_ray.data.builtin import download
from gcm_ray.data.builtin.download import Xlsa17Benchmark
from gcm_ray.errors import UserError
from tests.helpers import write_xlsa17


@pytest.fixture
def server(tmp_path, monkeypatch):
    """Serves a small archive with the real one's layout."""
    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w") as members:
        for file in write_xlsa17(tmp_path / "source").iterdir():
            for name in ("CUB", "SUN"):
                members.write(file, f"xlsa17/data/{name}/{file.name}")

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            served.requests += 1
            self.send_response(served.status)
            self.send_header("Content-Length", str(len(served.body) + served.withheld))
            self.end_headers()
            self.wfile.write(served.body)

    with HTTPServer(("127.0.0.1", 0), Handler) as served:
        served.body, served.status, served.withheld, served.requests = archive.getvalue(), 200, 0, 0
        threading.Thread(target=served.serve_forever, args=(0.01,), daemon=True).start()
        monkeypatch.setattr(download, "ARCHIVE_URL", f"http://127.0.0.1:{served.server_port}/x.zip")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        for name in ("CUB", "SUN"):
            monkeypatch.setitem(download.BENCHMARK_SIZES, name, (180, 60, 80))
        yield served
        served.shutdown()


def files_under(root):
    return [file for file in root.rglob("*") if file.is_file() and file.suffix != ".lock"]


def test_one_download_serves_every_benchmark(server, tmp_path, capsys):
    root = tmp_path / "root"
    assert (
        Xlsa17Benchmark("CUB", root).load().fingerprint
        == Xlsa17Benchmark("SUN", root).load().fingerprint
    )
    assert server.requests == 1
    assert len(files_under(root)) == 4
    assert "Downloading xlsa17.zip" in capsys.readouterr().err


def test_a_file_placed_by_hand_is_kept(server, tmp_path):
    mine = download.benchmark_folder(tmp_path / "root", "SUN") / "att_splits.mat"
    mine.parent.mkdir(parents=True)
    mine.write_text("mine")
    Xlsa17Benchmark("CUB", tmp_path / "root").load()
    assert mine.read_text() == "mine"


@pytest.mark.parametrize(
    ("name", "fault", "cause"),
    [
        ("CUB", {"withheld": 1000}, "1,000 bytes short"),
        ("CUB", {"status": 404}, "404"),
        ("CUB", {"body": b"<html>Log in to the Wi-Fi</html>"}, "not a zip"),
        ("APY", {}, "has no xlsa17/data/APY"),
    ],
)
def test_a_failed_download_leaves_nothing_and_says_where_files_go(
    server, tmp_path, name, fault, cause
):
    vars(server).update(fault)
    with pytest.raises(UserError, match=cause) as error:
        Xlsa17Benchmark(name, tmp_path / "root").load()
    assert str(tmp_path / "root" / "xlsa17" / "data" / name) in str(error.value)
    assert not files_under(tmp_path / "root")


def test_another_split_than_the_published_one_is_refused(server, tmp_path, monkeypatch):
    monkeypatch.setitem(download.BENCHMARK_SIZES, "CUB", (181, 59, 80))
    with pytest.raises(UserError, match="published split has 181"):
        Xlsa17Benchmark("CUB", tmp_path / "root").load()


def test_offline_says_where_to_put_the_files(server, tmp_path):
    server.shutdown()
    server.server_close()
    with pytest.raises(UserError, match=r"put res101\.mat and att_splits\.mat in"):
        Xlsa17Benchmark("CUB", tmp_path / "root").load()
