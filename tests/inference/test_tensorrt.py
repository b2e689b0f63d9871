"""Tests against NVIDIA's ONNX parser, builder and Python bindings, which need no GPU."""

import importlib.util
import inspect
import json
import os
import re
import subprocess
import sys
from pathlib import Path

import onnx
import pytest

from sorter.classification.metadata import get_shipped_model_path
from sorter.detection.model import DetectorFile, get_shipped_detector_path
from sorter.inference.backend import BackendUnavailableError
from sorter.inference.engine import build_plan
from tests.inference import simulated_tensorrt

SHIPPED_MODELS = sorted(get_shipped_model_path().parent.glob("*.onnx"))

LINKED_SYMBOLS = """
createInferBuilder_INTERNAL createInferRefitter_INTERNAL createInferRuntime_INTERNAL createNvOnnxParser_INTERNAL
createNvOnnxParserRefitter_INTERNAL getBuilderPluginRegistry getNvOnnxParserVersion getPluginRegistry
initLibNvInferPlugins
"""
LIST_API_SCRIPT = """
import json
import tensorrt_bindings as trt
print(json.dumps({
    name: {member: str(getattr(getattr(owner, member, None), "__doc__", "")) for member in dir(owner)}
    for name, owner in vars(trt).items()
}))
"""


def require_module(module):
    spec = importlib.util.find_spec(module)
    if spec is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"needs {module}: see docs/gpu.md")
    return spec


@pytest.fixture(scope="module")
def tensorrt_rtx():
    require_module("tensorrt_rtx")
    trt = importlib.import_module("tensorrt_rtx")
    return trt, trt.Logger(trt.Logger.ERROR)


@pytest.mark.parametrize("model", SHIPPED_MODELS, ids=lambda model: model.stem)
def test_shipped_model_builds(tensorrt_rtx, model):
    graph = model.read_bytes()
    assert 0.5 * len(graph) < len(build_plan(*tensorrt_rtx, graph))  # The plan contains the weights.


@pytest.mark.parametrize("name", ["detector_graph", "segmenter_graph"])
def test_detector_networks_build(tensorrt_rtx, name):
    graph = getattr(DetectorFile.read(get_shipped_detector_path()), name)
    assert 0.5 * len(graph) < len(build_plan(*tensorrt_rtx, graph))


def test_parser_error_is_reported(tensorrt_rtx):
    model = onnx.load(get_shipped_model_path("drawn"))
    next(node for node in model.graph.node if node.op_type == "Relu").op_type = "UnknownOperator"
    with pytest.raises(BackendUnavailableError, match="UnknownOperator"):
        build_plan(*tensorrt_rtx, model.SerializeToString())


@pytest.fixture(scope="module")
def real_api(tmp_path_factory):
    """Return {class: {member: docstring}} of the real bindings, imported with stubs for TensorRT's libraries."""
    bindings = Path(require_module("tensorrt_bindings").origin).with_name("tensorrt.so")
    directory = tmp_path_factory.mktemp("placeholders")
    source = "".join(f"void {name}(void) {{}}" for name in LINKED_SYMBOLS.split())
    subprocess.run(["cc", "-shared", "-xc", "-", "-o", directory / "empty.so"], input=source, text=True, check=True)
    for library in set(re.findall(rb"libnv\w+\.so\.\d+", bindings.read_bytes())):
        (directory / library.decode()).symlink_to("empty.so")
    environment = os.environ | {"LD_LIBRARY_PATH": f"{directory}:{os.environ.get('LD_LIBRARY_PATH', directory)}"}
    return json.loads(subprocess.check_output([sys.executable, "-c", LIST_API_SCRIPT], env=environment))


def parse_signatures(docstring):
    """Yield each overload's parameters as (name, has_default), from pybind11's docstring."""
    for line in re.findall(r"^(?:\d+\. )?\w+\((self: .*)\) -> ", docstring, re.MULTILINE):
        parameters = re.split(r", (?=\w+: )", line)
        yield [(parameter.split(":")[0], " = " in parameter) for parameter in parameters]


@pytest.mark.parametrize("name", [name for name in vars(simulated_tensorrt) if name[0].isupper() or name == "nptype"])
def test_backend_calls_exist_in_real_bindings(real_api, name):
    """The back end can only make calls that the fake defines, so those must exist in the real bindings."""
    real_members = real_api[name]
    for member, fake_member in vars(getattr(simulated_tensorrt, name)).items():
        if member.startswith("_") and member != "__init__":
            continue
        assert member in real_members
        if inspect.isfunction(fake_member) and not inspect.getfullargspec(fake_member).varargs:
            parameter_names = inspect.getfullargspec(fake_member).args
            assert any(
                [name for name, _ in overload[: len(parameter_names)]] == parameter_names
                and all(optional for _, optional in overload[len(parameter_names) :])
                for overload in parse_signatures(real_members[member])
            ), real_members[member]
