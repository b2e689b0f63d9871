import os
import subprocess
import sys
from pathlib import Path

import pytest


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    """A user's machine may lack a compiler, a browser or the data. CI has them all, so a skip there is a failure."""
    report = yield
    return report if item.get_closest_marker("gpu") else _fail_if_skipped_in_ci(report)


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    return _fail_if_skipped_in_ci((yield))


def _fail_if_skipped_in_ci(report):
    if report.skipped and os.environ.get("CI"):
        report.outcome, report.longrepr = "failed", f"Only GPU tests may skip in CI: {report.longrepr}"
    return report


@pytest.fixture(scope="session")
def shared_data():
    directory = Path(__file__).parents[2] / "shared" / "data"
    if not directory.is_dir():
        pytest.skip("needs the test data in ../shared/data")
    return directory


@pytest.fixture(scope="session")
def sorter():
    """Run the command line as a user does, and check its exit status."""

    def run_command(*arguments, status=0):
        result = subprocess.run(
            [sys.executable, "-m", "sorter", *map(str, arguments)], capture_output=True, text=True, timeout=600
        )
        assert result.returncode == status, result.stderr
        assert "Traceback" not in result.stderr
        return result

    return run_command
