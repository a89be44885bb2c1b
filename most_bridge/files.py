"""Writing files so that a failure never leaves one damaged."""

import os
import shutil
import uuid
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
    try:
        if (existed := target.exists()) and not target.is_file():
            raise MostBridgeError(f"Cannot write {path}: it is a folder or a device. Name a file.")
        target.parent.mkdir(parents=True, exist_ok=True)
        partial = target.with_name(f".{uuid.uuid4().hex}.partial")
        try:
            with partial.open("wb") as stream:
                if existed:
                    shutil.copymode(target, partial)
                stream.write(content.encode() if isinstance(content, str) else content)
                stream.flush()
                os.fsync(stream.fileno())
            partial.replace(target)
        finally:
            partial.unlink(missing_ok=True)
    except OSError as error:
        raise MostBridgeError(f"Cannot write {path}: {error.strerror}. Nothing in it was changed.") from error
