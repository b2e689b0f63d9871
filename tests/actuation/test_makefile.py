import shutil
import subprocess

import pytest

from tests.actuation.emulator import HARDWARE_DIRECTORY


@pytest.mark.parametrize(
    ("board", "status", "expected"), [("uno", 2, "does nothing"), ("uno-active-low", 0, "=0x0FUL")]
)
def test_active_low_mask_is_compiled_in_or_rejected(tmp_path, board, status, expected):
    hardware_copy = shutil.copytree(HARDWARE_DIRECTORY, tmp_path / "hw", ignore=shutil.ignore_patterns("build"))
    command = ["make", "--dry-run", "-C", hardware_copy, "flash", f"BOARD={board}", "ACTIVE_LOW=0x0F", "PORT=unused"]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == status
    assert expected in result.stdout + result.stderr
    assert ("avrdude" in result.stdout) == (status == 0)
