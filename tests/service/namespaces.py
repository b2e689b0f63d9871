"""Linux namespaces that isolate real system services."""

import shutil
import subprocess

import pytest

LOOPBACK_ONLY_PREFIX = ("unshare", "--net", "sh", "-c", 'ip link set lo up && exec "$@"', "sh")

requires_root = pytest.mark.skipif(
    not shutil.which("unshare") or subprocess.run([*LOOPBACK_ONLY_PREFIX, "true"], capture_output=True).returncode != 0,
    reason="needs root, util-linux and iproute2, to make namespaces",
)
