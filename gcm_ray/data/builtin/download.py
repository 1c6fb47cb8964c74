"""Downloads the four zero-shot benchmarks from the archive of Xian et al."""

import http.client
import shutil
import tempfile
import urllib.request
import zipfile
import zlib
from pathlib import Path

from filelock import FileLock
from rich.console import Console
from rich.progress import DownloadColumn, Progress, TransferSpeedColumn

from gcm_ray.data.dataset import Dataset
from gcm_ray.data.formats.xlsa17 import FEATURES_FILE, SPLITS_FILE, load_xlsa17
from gcm_ray.data.sources import BuiltIn
from gcm_ray.errors import UserError

ARCHIVE_URL = "https://datasets.d2.mpi-inf.mpg.de/xian/xlsa17.zip"
TIMEOUT_SECONDS = 30
FILES = (FEATURES_FILE, SPLITS_FILE)
# Training, seen test and unseen test images. The address has served different archives, so a
# download is checked by these and not by a checksum.
BENCHMARK_SIZES = {
    "CUB": (7057, 1764, 2967),
    "AWA2": (23527, 5882, 7913),
    "SUN": (10320, 2580, 1440),
    "APY": (5932, 1483, 7924),
}


class Xlsa17Benchmark(BuiltIn):
    """Points to one of the four benchmarks."""

    @property
    def needs_download(self) -> bool:
        return not is_present(self.root, self.name)

    def load(self) -> Dataset:
        fetch_benchmark(self.root, self.name)
        return load_benchmark(self.root, self.name)


def benchmark_folder(root: Path, name: str) -> Path:
    return root / "xlsa17" / "data" / name


def is_present(root: Path, name: str) -> bool:
    return all((benchmark_folder(root, name) / file).is_file() for file in FILES)


def fetch_benchmark(root: Path, name: str) -> None:
    """Download the archive unless `name` is present, and keep every benchmark that is missing."""
    if is_present(root, name):
        return
    try:
        root.mkdir(parents=True, exist_ok=True)
        with FileLock(root / ".xlsa17.lock"), tempfile.TemporaryDirectory(dir=root) as scratch:
            if not is_present(root, name):  # Another process may have held the lock to fetch it.
                _unpack(_download(Path(scratch)), Path(scratch), root, name)
    except (OSError, http.client.HTTPException, zipfile.BadZipFile, zlib.error, UserError) as error:
        raise UserError(
            f"Could not fetch {name} from {ARCHIVE_URL}: {str(error).rstrip('.')}. Download the "
            f"archive elsewhere and put {' and '.join(FILES)} in {benchmark_folder(root, name)}, "
            "or point --data-root at the folder that holds xlsa17."
        ) from None


def _download(scratch: Path) -> Path:
    archive = scratch / "xlsa17.zip"
    columns = (*Progress.get_default_columns(), DownloadColumn(), TransferSpeedColumn())
    with (
        urllib.request.urlopen(ARCHIVE_URL, timeout=TIMEOUT_SECONDS) as response,
        archive.open("wb") as file,
        Progress(*columns, console=Console(stderr=True)) as progress,
    ):
        task = progress.add_task("Downloading xlsa17.zip", total=response.length)
        while chunk := response.read(1 << 20):
            file.write(chunk)
            progress.advance(task, len(chunk))
        if response.length:
            raise UserError(f"the download ended {response.length:,} bytes short")
    return archive


def _unpack(archive: Path, scratch: Path, root: Path, wanted: str) -> None:
    with zipfile.ZipFile(archive) as members:
        for name in sorted(BENCHMARK_SIZES, key=lambda name: name != wanted):
            if is_present(root, name):
                continue
            try:
                unpacked = _extract(members, name, scratch)
            except UserError:
                if name == wanted:
                    raise
                continue  # Reported if it is ever asked for.
            folder = benchmark_folder(root, name)
            folder.mkdir(parents=True, exist_ok=True)
            for file in FILES:
                if not (folder / file).exists():  # A file placed by hand is never replaced.
                    shutil.move(unpacked / file, folder / file)


def _extract(members: zipfile.ZipFile, name: str, scratch: Path) -> Path:
    for file in FILES:
        member = f"xlsa17/data/{name}/{file}"
        if member not in members.namelist():
            raise UserError(f"the archive has no {member}")
        members.extract(member, scratch)
    load_benchmark(scratch, name)
    return benchmark_folder(scratch, name)


def load_benchmark(root: Path, name: str) -> Dataset:
    """Tables set published figures beside it, so it must be the published split."""
    data = load_xlsa17(benchmark_folder(root, name))
    train, seen, unseen = BENCHMARK_SIZES[name]
    found = len(data.development.samples.labels), len(data.test.labels)
    if found != (train, seen + unseen):
        raise UserError(
            f"{benchmark_folder(root, name)} has {found[0]} training and {found[1]} test images, "
            f"where {name}'s published split has {train} and {seen + unseen}. To use other data, "
            "give its entry a `path`."
        )
    return data
