"""The program that holds R, and the only code that imports rpy2.

It is run as a script and imports nothing of most_bridge. Requests and replies are pickles on the standard
streams; an R value is a triple (type, contents, attributes), made and read by `values.py`.
"""

import os
import pickle
import queue
import shutil
import signal
import sys
import threading
from typing import IO, Any

import numpy as np


def to_r(ri: Any, value: tuple) -> Any:
    kind, contents, attributes = value
    if kind == "NULL":
        return ri.NULL
    if kind == "symbol":
        return ri.baseenv["as.name"](ri.StrSexpVector([contents]))
    if kind == "double":
        result = ri.FloatSexpVector(contents)
    elif kind in ("integer", "logical"):
        result = ri.baseenv[f"as.{kind}"](ri.FloatSexpVector(contents))
    elif kind == "character":
        result = ri.StrSexpVector(contents)
    else:
        result = ri.ListSexpVector([to_r(ri, item) for item in contents])
    for name, attribute in attributes.items():
        result = ri.baseenv["attr<-"](result, name, to_r(ri, attribute))
    if kind in ("call", "formula"):
        result = ri.baseenv["as.call"](result)
    # Evaluating a call to `~` evaluates neither side.
    return ri.baseenv["eval"](result, ri.globalenv) if kind == "formula" else result


def from_r(ri: Any, value: Any) -> tuple:
    """Read a value that `plain_value` has reduced to vectors and lists."""
    kinds = {"NILSXP": "NULL", "REALSXP": "double", "INTSXP": "integer", "LGLSXP": "logical", "STRSXP": "character"}
    kind = kinds.get(value.typeof.name, "list")
    contents: Any
    if kind == "NULL":
        return kind, None, {}
    if kind == "list":
        contents = [from_r(ri, item) for item in value]
    elif kind == "character":
        contents = [None if item is ri.NA_Character else item for item in value]
    else:
        # Fetched as doubles: an integer NA would arrive as a large negative number.
        doubles = ri.baseenv["as.double"](value)
        contents = np.array(doubles.memoryview()) if len(doubles) else np.empty(0)
    return kind, contents, {name: from_r(ri, value.do_slot(name)) for name in value.list_attrs()}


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
    loader = ri.baseenv["new.env"]()
    ri.baseenv["sys.source"](os.path.join(reference, "inst", "load.R"), loader)
    package = loader["load_reference"](reference)
    package["start_session"]()
    while True:
        name, arguments = requests.get()
        pickle.dump(from_r(ri, package["answer_request"](name, to_r(ri, arguments))), outgoing)
        outgoing.flush()


if __name__ == "__main__":
    main(*sys.argv[1:])
