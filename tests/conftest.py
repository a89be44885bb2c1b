"""Tests marked `needs_r` are skipped and counted where there is no R, and fail if MOST_BRIDGE_REQUIRE_R=1."""

import os

import pytest

from most_bridge.bridge import r_available

NO_R = "R with rpy2 was not found"


def pytest_configure(config):
    config.addinivalue_line("markers", "needs_r: runs R; skipped without it, unless MOST_BRIDGE_REQUIRE_R=1")


def pytest_runtest_setup(item):
    if item.get_closest_marker("needs_r") and not r_available():
        if os.environ.get("MOST_BRIDGE_REQUIRE_R") == "1":
            pytest.fail(f"{NO_R}, and MOST_BRIDGE_REQUIRE_R=1 requires it.", pytrace=False)
        pytest.skip(NO_R)


def pytest_terminal_summary(terminalreporter):
    skipped = sum(NO_R in str(report.longrepr) for report in terminalreporter.stats.get("skipped", []))
    if skipped:
        terminalreporter.write_line(f"Skipped {skipped} live R test{'s' * (skipped != 1)}: {NO_R}.", yellow=True)
