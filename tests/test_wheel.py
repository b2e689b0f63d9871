"""The wheel contains everything that the commands need outside the checkout."""

import json
import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    directory = tmp_path_factory.mktemp("wheel")
    for name in ("sorter", "engines", "systemd"):
        shutil.copytree(
            ROOT / name, directory / "source" / name, symlinks=True, ignore=shutil.ignore_patterns("__pycache__")
        )
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, directory / "source")
    build = f"from setuptools import build_meta; build_meta.build_wheel({str(directory)!r})"
    subprocess.run([sys.executable, "-c", build], cwd=directory / "source", check=True, capture_output=True)
    [path] = directory.glob("*.whl")
    return zipfile.ZipFile(path)


def test_wheel_contains_every_package_file(wheel):
    sources = [
        *ROOT.glob("sorter/**/*.*"),
        *ROOT.glob("engines/*.onnx"),
        *ROOT.glob("engines/*.zip"),
        *ROOT.glob("systemd/*.service"),
    ]
    names = {f"sorter/{path.relative_to(ROOT)}".replace("sorter/sorter/", "sorter/") for path in sources}
    assert {name for name in names if "__pycache__" not in name} <= set(wheel.namelist())
    assert sum(member.file_size for member in wheel.infolist() if member.filename.endswith(".onnx")) < 25e6


def test_demo_and_replay_run_from_the_wheel(wheel, tmp_path):
    wheel.extractall(tmp_path / "site")

    def run_python(*arguments):
        environment = {**os.environ, "PYTHONPATH": str(tmp_path / "site")}
        return subprocess.check_output([sys.executable, *arguments], cwd=tmp_path, env=environment, text=True)

    assert str(tmp_path) in run_python("-c", "import sorter.engines; print(sorter.engines.__file__)")
    demo = json.loads(run_python("-m", "sorter", "demo", "--seconds", "1", "--json"))
    assert demo["fruit"] == demo["laid"]
    assert json.loads(run_python("-m", "sorter", "replay", "demo.mp4", "--json"))["frames"] == demo["frames"]
