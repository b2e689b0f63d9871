"""The direction of imports."""

import ast
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1] / "sorter"

# Each may import only those before it.
LAYERS = [
    *(
        "errors",
        "files",
        "alarms",
        "workers",
        "processes",
        "frame",
        "fruit",
        "measures",
        "motion",
        "settings",
        "optics",
    ),
    *("inference", "capture", "detection", "tracking", "measurement", "classification", "decision", "actuation"),
    *("records", "calibration", "runtime", "service", "learning", "simulator", "console", "cli", "__main__"),
]


def find_imports(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


@pytest.mark.parametrize("layer", sorted(path.stem for path in ROOT.glob("[!_]*") if not path.is_symlink()))
def test_layer_imports_only_earlier_layers(layer):
    for path in [*ROOT.glob(f"{layer}.py"), *ROOT.glob(f"{layer}/**/*.py")]:
        imported_layers = {name.split(".")[1] for name in find_imports(path) if name.startswith("sorter.")}
        assert imported_layers <= set(LAYERS[: LAYERS.index(layer) + 1]), path


@pytest.mark.parametrize(
    ("module", "slow_modules"),
    [("sorter.cli", {"numpy", "cv2", "pydantic"}), ("sorter.service.live", {"torch", "onnx"})],
)
def test_module_does_not_import_slow_libraries(module, slow_modules):
    code = f"import sys, {module}; print(*sys.modules)"
    assert not slow_modules & set(subprocess.check_output([sys.executable, "-c", code], text=True).split())
