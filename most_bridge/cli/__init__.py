"""The `most-bridge` command. Each command imports what it needs when it runs, so that --help is instant."""

import errno
import gc
import io
import os
import sys
from typing import Any, NoReturn

from most_bridge import __version__
from most_bridge.cli.arguments import parse
from most_bridge.errors import MostBridgeError

MISMATCH, BAD_INPUT, CRASH = 1, 2, 3
INTERRUPTED, PIPE_CLOSED = 130, 141  # as a shell reports those signals
NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


def main(arguments: list[str] | None = None) -> NoReturn:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a level's name may be outside the terminal's encoding
    if arguments is not None:
        sys.exit(_status(arguments))
    # The process is ours. Looking for garbage among the objects of its imports would take a sixth of a small fit.
    gc.set_threshold(50_000)
    status = _status(sys.argv[1:])
    gc.freeze()
    sys.exit(status)


def _status(arguments: list[str]) -> int:
    try:
        all_is_well = _run(**parse(arguments))
        sys.stdout.flush()
        return 0 if all_is_well else MISMATCH
    except KeyboardInterrupt:
        return INTERRUPTED
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or Python would flush to it again
        return PIPE_CLOSED
    except MostBridgeError as error:
        print(f"Error: {error}", file=sys.stderr)
        return BAD_INPUT
    except Exception as error:
        if isinstance(error, MemoryError) or (isinstance(error, OSError) and error.errno in NO_ROOM):
            what = "memory" if isinstance(error, MemoryError) else "disk space"
            print(f"Error: There is not enough {what} ({error}).", file=sys.stderr)
            return BAD_INPUT
        # Python's own status for a crash is 1, which a CI job would read as a mismatch.
        sys.excepthook(*sys.exc_info())
        return CRASH


def _run(command: str, **options: Any) -> bool:
    if command == "demo":
        from most_bridge.cli.demonstration import run_demo

        return run_demo(**options)
    if command == "fit":
        from most_bridge.cli.fitting import run_fit

        return run_fit(**options)
    if command == "migrate":
        from most_bridge.cli.migrating import run_migrate

        return run_migrate(**options)
    return _doctor()


def _doctor() -> bool:
    from most_bridge.bridge.status import r_status

    print(f"most-bridge {__version__} on Python {sys.version.split()[0]} ({sys.executable})\n")
    status = r_status()
    print(status)
    if not status.ok:
        print("\nFitting, and checking against goldens, work without R. Validating live and migrating need it.")
    else:
        print("\nR works." if status.missing else "\nR works, and every model can be validated.")
    return True
