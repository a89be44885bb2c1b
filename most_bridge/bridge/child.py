"""The program that holds R, and the only code that imports rpy2.

It is run as a script and imports nothing of most_bridge. Requests and replies are pickles on the standard
streams; the values in them are the bytes of `wire.py`.
"""

import os
import pickle
import queue
import shutil
import signal
import sys
import threading
from typing import IO


def listen(stream: IO[bytes], requests: queue.SimpleQueue, scratch: str) -> None:
    """Pass requests on. The stream ends when the parent does, however it ends, and so then does R, busy or not."""
    try:
        while True:
            requests.put(pickle.load(stream))
    finally:
        shutil.rmtree(scratch, ignore_errors=True)
        if sys.platform != "win32":
            os.killpg(0, signal.SIGKILL)
        os._exit(1)


def main(reference: str, scratch: str, *options: str) -> None:
    incoming, outgoing = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    requests: queue.SimpleQueue = queue.SimpleQueue()
    threading.Thread(target=listen, args=(incoming, requests, scratch), daemon=True).start()

    import rpy2.rinterface as ri
    from rpy2.rinterface_lib import callbacks, embedded

    def console(s: str) -> None:
        os.write(2, s.encode(errors="replace"))

    callbacks.consolewrite_print = callbacks.consolewrite_warnerror = console
    embedded.set_initoptions(("R", "--quiet", "--no-save", "--no-restore", *options))  # type: ignore[arg-type]
    ri.initr(interactive=False)
    # Compiling the loader would take longer than running it.
    set_compiling = ri.baseenv["getExportedValue"]("compiler", "enableJIT")
    level, loader = set_compiling(0), ri.baseenv["new.env"]()
    ri.baseenv["sys.source"](os.path.join(reference, "inst", "load.R"), loader)
    package = loader["load_reference"](reference)
    package["start_session"]()
    set_compiling(level)
    answer = package["answer_request"]
    while True:
        request = ri.ByteSexpVector.from_memoryview(memoryview(requests.get()))
        pickle.dump(bytes(answer(request).memoryview()), outgoing)
        outgoing.flush()


if __name__ == "__main__":
    main(*sys.argv[1:])
