"""Writing files so that a failure never leaves one damaged."""

import os
import shutil
import uuid
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from most_bridge.errors import MostBridgeError, SpecError


def as_path(path: Any, argument: str = "path") -> Path:
    if not isinstance(path, str | os.PathLike) or "\0" in str(path):
        raise SpecError(f"{argument} must be the name of a file or a folder, not {path!r:.60}.")
    return Path(path)


def write_atomically(path: str | os.PathLike[str], content: str | bytes) -> None:
    """Replace `path` with `content` (text as UTF-8), or leave it as it was. Links and permissions are kept."""
    target = Path(os.path.realpath(as_path(path)))
    with all_or_none() as staged, _naming(path):
        if (existed := target.exists()) and not target.is_file():
            raise MostBridgeError(f"Cannot write {path}: it is a folder or a device. Name a file.")
        staged.folders += [folder for folder in reversed(target.parents) if not folder.exists()]
        target.parent.mkdir(parents=True, exist_ok=True)
        partial = target.with_name(f".{uuid.uuid4().hex}.partial")
        staged.files[partial] = target
        with partial.open("wb") as stream:
            if existed:
                shutil.copymode(target, partial)
            stream.write(content.encode() if isinstance(content, str) else content)


@dataclass
class _Staged:
    files: dict[Path, Path] = field(default_factory=dict)  # each partial file, and what it will replace
    folders: list[Path] = field(default_factory=list)  # those made for them, outermost first


_staged: ContextVar[_Staged | None] = ContextVar("staged", default=None)


@contextmanager
def all_or_none() -> Iterator[_Staged]:
    """What `write_atomically` writes in this block takes its place only once all of it is on the disk."""
    if (outer := _staged.get()) is not None:
        yield outer
        return
    token = _staged.set(staged := _Staged())
    try:
        yield staged
        # The disk takes many files at once in little more than the time of one.
        with ThreadPoolExecutor(16) as threads:
            list(threads.map(_sync, staged.files, staged.files.values()))
        for partial, target in staged.files.items():
            with _naming(target):
                partial.replace(target)
    except BaseException:
        for remove in [*(partial.unlink for partial in staged.files), *(each.rmdir for each in staged.folders[::-1])]:
            with suppress(OSError):
                remove()
        raise
    finally:
        _staged.reset(token)


def _sync(partial: Path, target: Path) -> None:
    with _naming(target), partial.open("r+b" if os.name == "nt" else "rb") as stream:
        os.fsync(stream.fileno())


@contextmanager
def _naming(path: str | os.PathLike[str]) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise MostBridgeError(f"Cannot write {path}: {error.strerror}. Nothing in it was changed.") from error
