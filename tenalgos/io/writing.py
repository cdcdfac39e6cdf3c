"""Writing a file whole or not at all."""

import errno
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Give a draft of the same name to write, which becomes `path` only if the block succeeds."""
    target = Path(path).resolve()  # so that a link stays a link
    with _folder_beside(path) as folder:
        draft = Path(folder, Path(path).name)
        draft.touch()
        if target.exists():
            shutil.copymode(target, draft)
        mode = draft.stat().st_mode
        yield draft
        draft.chmod(mode)  # some writers put a file of their own in its place
        with draft.open("r+b") as file:
            os.fsync(file.fileno())
        draft.replace(target)


def check_writable(path: str | os.PathLike[str]) -> None:
    """Raise the `OSError` that `replacing` would, and change nothing."""
    _folder_beside(path).cleanup()


def _folder_beside(path: str | os.PathLike[str]) -> tempfile.TemporaryDirectory[str]:
    target = Path(path).resolve()
    try:
        if target.exists():
            if not target.is_file():
                raise OSError(errno.EINVAL, "Not a regular file")
            target.open("r+b").close()  # renaming would get past a read-only file
        return tempfile.TemporaryDirectory(prefix=".tenalgos-", dir=target.parent)
    except OSError as error:
        raise OSError(error.errno, f"cannot be written ({error.strerror})", str(path)) from error
