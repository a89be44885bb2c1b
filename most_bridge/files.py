"""Writing files so that a failure never leaves one damaged."""

import os
import uuid
from pathlib import Path

from most_bridge.errors import MostBridgeError


def write_atomically(path: str | os.PathLike[str], content: str | bytes) -> None:
    """Replace `path` with `content` (text as UTF-8), or leave it as it was."""
    target = Path(path)
    partial = target.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        try:
            with partial.open("wb") as stream:
                stream.write(content.encode() if isinstance(content, str) else content)
                stream.flush()
                os.fsync(stream.fileno())
            partial.replace(target)
        finally:
            partial.unlink(missing_ok=True)
    except OSError as error:
        raise MostBridgeError(f"Cannot write {target}: {error.strerror}. Nothing in it was changed.") from error
