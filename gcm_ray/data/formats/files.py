"""Recognises files that only stand in for the real ones, such as Git LFS pointers."""

from pathlib import Path

from gcm_ray.errors import UserError

_LFS = b"version https://git-lfs"


def refuse_stand_in(path: object, start: bytes) -> None:
    """Raise if a file's first bytes show that it only stands in for the real one."""
    if not start:
        raise UserError(f"{path}: is empty. If it is a cut-off download, fetch it again.")
    if start.startswith(_LFS):
        raise UserError(f"{path}: is a Git LFS pointer, not the data. Run `git lfs pull`.")
    if start.lstrip().lower().startswith((b"<!doctype html", b"<html")):
        raise UserError(f"{path}: is a web page, not the data. Download the file itself.")


def escape_surrogates(text: str) -> str:
    r"""Make a file name encodable as UTF-8: an undecodable byte becomes an escape such as \xe9."""
    return text.encode(errors="surrogateescape").decode(errors="backslashreplace")


def check_file(path: Path) -> None:
    try:
        with path.open("rb") as file:
            refuse_stand_in(path, file.read(100))
    except OSError as error:
        raise UserError(f"{path}: cannot be read ({error.strerror}). Check the path.") from None


def unreadable(path: object, kind: str, error: BaseException) -> UserError:
    reason = " ".join(str(error).split()).rstrip(".")
    return UserError(
        f"{path}: cannot be read as {kind} ({reason}). If it is a cut-off download, fetch it again."
    )
