import subprocess
import sys

import pytest

CHILD_MODULE = """
import threading
from sorter.processes import exit_with_parent

def block_forever(connection=None):
    exit_with_parent(connection)
    print("ready", flush=True)
    threading.Event().wait()
"""
PARENT_SCRIPTS = {
    "multiprocessing": """
import child, multiprocessing
multiprocessing.get_context("spawn").Process(target=child.block_forever).start()
""",
    "subprocess": """
import multiprocessing, subprocess, sys
connection, child_connection = multiprocessing.Pipe()
descriptor = child_connection.fileno()
code = f"import child, multiprocessing.connection as c; child.block_forever(c.Connection({descriptor}))"
subprocess.run([sys.executable, "-c", code], pass_fds=[descriptor])
""",
}


@pytest.mark.parametrize("start_method", PARENT_SCRIPTS)
def test_blocked_child_exits_when_parent_is_killed(tmp_path, monkeypatch, pytestconfig, start_method):
    (tmp_path / "child.py").write_text(CHILD_MODULE)
    monkeypatch.setenv("PYTHONPATH", f"{tmp_path}:{pytestconfig.rootpath}")
    with subprocess.Popen([sys.executable, "-c", PARENT_SCRIPTS[start_method]], stdout=subprocess.PIPE) as parent:
        assert parent.stdout.readline() == b"ready\n"
        parent.kill()
        assert parent.communicate(timeout=60)[0] == b""  # The child inherited stdout, so EOF means that it exited.
