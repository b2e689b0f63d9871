import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from sorter.settings.line import LiveSettings
from sorter.settings.reader import read_yaml
from tests.runtime.line_harness import write_line_config
from tests.service.namespaces import LOOPBACK_ONLY_PREFIX, requires_root
from tests.service.service_process import wait_until

pytestmark = pytest.mark.skipif(not shutil.which("systemd-analyze"), reason="needs systemd")

_AS_NOBODY = 'exec setpriv --reuid=nobody --regid=nogroup --clear-groups "$0" -m tests.service.under_systemd /run/test'


def build_namespace_script(checkout):
    """Return the shell script that sets up the private mount namespace."""
    steps = [
        "mount -t tmpfs tmpfs /run; mkdir -p /run/systemd/system /run/test; chown nobody /run/test",
        "mount -t tmpfs tmpfs /sys/fs/cgroup; mount -t cgroup2 cgroup2 /sys/fs/cgroup; chown -R nobody /sys/fs/cgroup",
    ]
    # Python or the checkout may be in a private home directory. In the namespace, a readable tmpfs replaces it.
    required_paths = sorted({Path(path).resolve() for path in (sys.base_prefix, sys.prefix, checkout)})
    private_paths = {path: home for path in required_paths for home in path.parents if not home.stat().st_mode & 0o001}
    steps += [f"mkdir /run/{i}; mount --bind '{path}' /run/{i}" for i, path in enumerate(private_paths)]
    steps += [f"mount -t tmpfs tmpfs '{home}'" for home in set(private_paths.values())]
    steps += [f"mkdir -p '{path}'; mount --bind /run/{i} '{path}'" for i, path in enumerate(private_paths)]
    return "\n".join(["set -e", *steps, f"cd '{checkout}'", _AS_NOBODY])


@pytest.fixture
def child_cgroup():
    mount = re.search(r"^\S+ (\S+) cgroup2 ", Path("/proc/mounts").read_text(), re.MULTILINE)[1]
    own_cgroup = re.search(r"^0::(.*)", Path("/proc/self/cgroup").read_text(), re.MULTILINE)[1]
    (cgroup := Path(mount + own_cgroup) / f"sorter-test-{os.getpid()}").mkdir()
    yield cgroup
    wait_until(lambda: "populated 0" in (cgroup / "cgroup.events").read_text())
    for directory, _, _ in os.walk(cgroup, topdown=False):
        Path(directory).rmdir()


@requires_root
def test_a_real_systemd_starts_it_restarts_it_after_a_hang_and_stops_it(child_cgroup, pytestconfig):
    join_cgroup_prefix = ("sh", "-c", 'echo $$ > "$0/cgroup.procs" && exec "$@"', child_cgroup)
    unshare_prefix = ("unshare", "--mount", "--pid", "--cgroup", "--kill-child", "--mount-proc")
    command = [
        *join_cgroup_prefix,
        *LOOPBACK_ONLY_PREFIX,
        *unshare_prefix,
        "sh",
        "-c",
        build_namespace_script(pytestconfig.rootpath),
        sys.executable,
    ]
    result = subprocess.run(command, cwd=pytestconfig.rootpath, capture_output=True, text=True, timeout=300)
    assert result.returncode == 0, result.stdout + result.stderr


def test_install_writes_a_valid_hardened_unit_and_self_contained_settings(tmp_path, sorter):
    (tmp_path / "secret").write_text("password")
    config = write_line_config(
        tmp_path, mqtt={"host": "127.0.0.1", "topic": "a", "username": "u", "password_file": "secret"}
    )
    root, home = tmp_path / "root", tmp_path / "root/var/lib/sorter/north"
    sorter("install", "--config", config, "--name", "north", "--root", root)
    settings = read_yaml(home / "line.yaml", LiveSettings)
    assert {path.parent for path in (settings.recipe, settings.model, settings.mqtt.password_file)} == {home}
    assert settings.outlets == read_yaml(config, LiveSettings).outlets
    assert not home.stat().st_mode & 0o007

    unit = root / "etc/systemd/system/sorter@.service"
    assert f'ExecStart="{sys.executable}" -m sorter run' in unit.read_text()
    for command in (
        ["systemd-analyze", "verify", "--recursive-errors=no", unit],
        ["systemd-analyze", "security", "--offline=true", "--threshold=25", unit],
        ["systemd-sysusers", "--root", root],
    ):
        result = subprocess.run(command, capture_output=True, text=True)
        assert result.returncode == 0, result.stdout + result.stderr
    assert "sorter:" in (root / "etc/passwd").read_text()
    assert "ID_MM_DEVICE_IGNORE" in (root / "etc/udev/rules.d/70-sorter.rules").read_text()

    assert "exists already" in sorter("install", "--config", config, "--name", "north", "--root", root, status=2).stderr
    sorter("install", "--config", home / "line.yaml", "--name", "north", "--root", root)
    assert "--name" in sorter("install", "--config", config, "--name", "../x", "--root", root, status=2).stderr
