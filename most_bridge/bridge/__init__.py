"""R, in a child process: `call` reaches any function of the reference package with plain values."""

from most_bridge.bridge.locate import r_available, reference_package
from most_bridge.bridge.status import RStatus, r_status
from most_bridge.bridge.values import RCall
from most_bridge.bridge.worker import RInterrupted, RProcessError, Worker, call

__all__ = [
    "RCall",
    "RInterrupted",
    "RProcessError",
    "RStatus",
    "Worker",
    "call",
    "r_available",
    "r_status",
    "reference_package",
]
