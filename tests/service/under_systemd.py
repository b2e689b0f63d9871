"""A real systemd supervises the installed unit. test_systemd.py runs this in namespaces, as the user nobody."""

import os
import re
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

from sorter.errors import InputError
from sorter.service.install import install_line
from sorter.simulator.hardware import simulate_hardware
from tests.service.service_process import query_database, wait_until

UNIT_NAME = "sorter@test"
# A user's own systemd may not grant these. The system call filters and address families stay.
PRIVILEGED_DIRECTIVES = re.compile(
    r"^(User|Supplementary|Nice|OOM|Capability|Private|Protect|RemoveIPC).*\n", re.MULTILINE
)


def run_systemctl(*arguments):
    return subprocess.run(["systemctl", "--user", *arguments], capture_output=True, text=True, timeout=100)


def get_unit_property(name):
    return run_systemctl("show", "--value", "--property", name, UNIT_NAME).stdout.strip()


def check_supervision(hardware, line_directory, log_path):
    def has_sorted_fruit(session):
        with suppress(InputError):
            return query_database(
                line_directory / "line.records", "SELECT 1 FROM fruit WHERE session = ? AND board = 'sorted'", session
            )

    hardware.stream.fault = "unplugged"
    started = run_systemctl("start", UNIT_NAME)  # It returns only once the service has said that it is ready.
    assert started.returncode == 0, started.stderr
    wait_until(lambda: re.match("Waiting. The camera .* cannot be opened", get_unit_property("StatusText")))
    hardware.stream.fault = None
    wait_until(lambda: get_unit_property("StatusText").startswith("Sorting.") and has_sorted_fruit(1))

    assert run_systemctl("reload", UNIT_NAME).returncode == 0
    wait_until(lambda: "Now sorting by" in log_path.read_text())
    assert get_unit_property("NRestarts") == "0"

    os.kill(int(get_unit_property("MainPID")), signal.SIGSTOP)
    wait_until(lambda: get_unit_property("NRestarts") == "1" and has_sorted_fruit(2))
    assert "Fatal Python error: Aborted" in log_path.read_text() and "live.py" in log_path.read_text()

    assert run_systemctl("stop", UNIT_NAME).returncode == 0
    assert (get_unit_property("Result"), get_unit_property("ExecMainStatus")) == ("success", "0")
    assert query_database(line_directory / "line.records", "SELECT stopped FROM sessions") == [(0,), (1,)]
    assert hardware.count_outcomes()[1] == 0

    (line_directory / "recipe.yaml").write_text("rulez: []")
    assert run_systemctl("start", UNIT_NAME).returncode != 0
    wait_until(lambda: get_unit_property("ActiveState") == "failed")  # One that is to be restarted stays "activating".
    assert get_unit_property("ExecMainStatus") == "2"
    assert log_path.read_text().count("Did you mean 'rules'?") == 1


def main(root):
    units, log_path = root / "etc/systemd/system", root / "log"
    os.environ |= {"HOME": str(root), "XDG_RUNTIME_DIR": str(root / "run"), "SYSTEMD_UNIT_PATH": str(units)}
    os.environ |= {"XDG_CONFIG_HOME": str(root / "var/lib"), "XDG_STATE_HOME": str(root / "var/lib")}
    (root / "run").mkdir(0o700)
    with simulate_hardware(root / "rig") as hardware:
        install_line(hardware.config_path, "test", root)
        unit = PRIVILEGED_DIRECTIVES.sub("", (units / "sorter@.service").read_text()).replace(
            "WatchdogSec=10", "WatchdogSec=5"
        )
        (units / "sorter@.service").write_text(unit.replace("[Service]", f"[Service]\nStandardError=append:{log_path}"))
        for target in ("default", "basic", "shutdown"):
            (units / f"{target}.target").write_text("[Unit]\nDefaultDependencies=no\n")
        subprocess.Popen(["/lib/systemd/systemd", "--user", "--log-target=console"])  # It ends with the namespace.
        wait_until(lambda: run_systemctl("is-system-running").stdout.strip() == "running")
        try:
            check_supervision(hardware, root / "var/lib/sorter/test", log_path)
        finally:
            print(run_systemctl("status", UNIT_NAME).stdout, log_path.read_text() if log_path.exists() else "")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
