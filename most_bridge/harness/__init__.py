"""Proving fits against R: live with `validate`, or from stored goldens."""

from most_bridge.harness.check import LAYERS, Check, Comparison, Verdict
from most_bridge.harness.comparison import Tolerances, compare
from most_bridge.harness.goldens import Golden, GoldenChangedError, GoldenError, check_golden, record_golden, staleness
from most_bridge.harness.record import Estimate, Record, Reference
from most_bridge.harness.validation import ask_r, judge, time_fit, validate

__all__ = [
    "LAYERS",
    "Check",
    "Comparison",
    "Estimate",
    "Golden",
    "GoldenChangedError",
    "GoldenError",
    "Record",
    "Reference",
    "Tolerances",
    "Verdict",
    "ask_r",
    "check_golden",
    "compare",
    "judge",
    "record_golden",
    "staleness",
    "time_fit",
    "validate",
]
