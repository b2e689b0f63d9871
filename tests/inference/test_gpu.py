"""The TensorRT back end on a simulated GPU, and on a real one where there is one."""

import gc
import logging
import sys
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest

from sorter.classification.classifier import Classifier
from sorter.classification.metadata import get_shipped_model_path
from sorter.classification.synthetic_fruit import generate_synthetic_fruit
from sorter.detection.model import DetectorModel, load_shipped_detector
from sorter.errors import InputError
from sorter.inference.verification import OUTPUT_TOLERANCE
from sorter.measurement.photo import measure_photo
from sorter.simulator.renderer import BeltRenderer, BeltSurface
from tests.inference import simulated_cuda, simulated_tensorrt
from tests.synthetic_video import CAMERA_OPTICS, make_layout

SMALL_MODEL = get_shipped_model_path("drawn")


@pytest.fixture(autouse=True)
def cache_directory(tmp_path, monkeypatch):
    monkeypatch.delenv("CACHE_DIRECTORY", raising=False)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    return tmp_path / "sorter"


@pytest.fixture
def gpu(monkeypatch):
    gpu = simulated_cuda.Gpu()
    monkeypatch.setattr(simulated_cuda, "gpu", gpu)
    monkeypatch.setitem(sys.modules, "pycuda", SimpleNamespace(driver=simulated_cuda))
    monkeypatch.setitem(sys.modules, "pycuda.driver", simulated_cuda)
    monkeypatch.setitem(sys.modules, "tensorrt", simulated_tensorrt)
    yield gpu
    gc.collect()
    assert (gpu.resource_count, gpu.context_refcount, gpu.context_thread_ids, gpu.freed_without_context) == (
        0,
        0,
        [],
        [],
    )


def load_backend(model=SMALL_MODEL, backend="tensorrt"):
    with Classifier(model, backend) as classifier:
        return classifier.backend.description


def assert_outputs_match_cpu(model, tolerance):
    with (
        Classifier(model, "onnxruntime") as cpu,
        Classifier(model, "tensorrt") as gpu_classifier,
        ThreadPoolExecutor(1) as executor,
    ):
        measurements = generate_synthetic_fruit(cpu.metadata)[::-1] * 3
        for batch_size in 1, 3, 16, 37, 2:
            outputs = executor.submit(gpu_classifier.compute_outputs, measurements[:batch_size]).result()
            for name, expected in cpu.compute_outputs(measurements[:batch_size]).items():
                np.testing.assert_allclose(outputs[name], expected, atol=tolerance)


@pytest.mark.parametrize("integrated", [False, True], ids=["RTX", "Jetson"])
def test_any_batch_size_from_another_thread_matches_cpu(gpu, integrated):
    gpu.integrated = integrated
    assert_outputs_match_cpu(SMALL_MODEL, 1e-6)


@pytest.mark.parametrize(("integrated", "copy_count"), [(False, 2), (True, 0)], ids=["RTX", "Jetson"])
def test_batch_needs_two_copies_and_none_with_shared_memory(gpu, integrated, copy_count):
    gpu.integrated = integrated
    with Classifier(SMALL_MODEL, "tensorrt") as classifier:
        initial_count = gpu.copy_count
        classifier.classify_fruit(generate_synthetic_fruit(classifier.metadata)[:5])
        assert gpu.copy_count - initial_count == copy_count


def assert_sizes_match_cpu():
    photo = BeltRenderer(CAMERA_OPTICS, make_layout(0, (-100, 100)), BeltSurface()).render_image(0)
    with DetectorModel(backend="tensorrt") as model:
        assert "TensorRT" in model.detector.description and "TensorRT" in model.segmenter.description
        sizes = [
            [fruit.size.length_mm for fruit in measure_photo(detector, photo, CAMERA_OPTICS)]
            for detector in (model, load_shipped_detector())
        ]
    assert len(sizes[0]) > 3
    assert sizes[0] == pytest.approx(sizes[1], abs=0.02)


def test_detector_and_segmenter_sizes_match_cpu(gpu):
    assert_sizes_match_cpu()


@pytest.mark.parametrize("rank", [4, 3], ids=["detector", "segmenter"])
def test_detector_with_mismatching_engine_is_rejected(gpu, rank):
    gpu.transform_output = lambda values: values + 2 * OUTPUT_TOLERANCE * (values.ndim == rank)
    with pytest.raises(InputError, match="differs from ONNX Runtime"):
        DetectorModel(backend="tensorrt")


@pytest.fixture
def real_gpu():
    cuda = pytest.importorskip("pycuda.driver", reason="needs a GPU with pycuda")
    pytest.importorskip("tensorrt", reason="needs a GPU with TensorRT")
    try:
        cuda.init()
    except cuda.Error as error:
        pytest.skip(f"needs a GPU: {error}")


@pytest.mark.gpu
def test_real_gpu_sizes_match_cpu(real_gpu):
    assert_sizes_match_cpu()


@pytest.mark.gpu
@pytest.mark.parametrize("name", ["dates", "datenet", "drawn"])
def test_real_gpu_outputs_match_cpu_with_new_and_cached_engine(real_gpu, name, cache_directory):
    assert_outputs_match_cpu(get_shipped_model_path(name), OUTPUT_TOLERANCE)
    (engine_path,) = cache_directory.iterdir()
    built_ns = engine_path.stat().st_mtime_ns
    assert_outputs_match_cpu(get_shipped_model_path(name), OUTPUT_TOLERANCE)
    assert engine_path.stat().st_mtime_ns == built_ns


def test_auto_selects_and_logs_tensorrt(gpu, caplog):
    caplog.set_level(logging.INFO)
    assert load_backend(backend="auto") == "TensorRT 10.16.0 on Simulated Orin (compute 8.7)"
    assert "Classifying with TensorRT" in caplog.text


def test_engine_is_built_once_per_model_gpu_and_version(gpu, monkeypatch):
    def count_builds_after_two_loads(model=SMALL_MODEL):
        load_backend(model), load_backend(model)
        return gpu.build_count

    assert count_builds_after_two_loads() == 1
    gpu.name = "Another/GPU"
    assert count_builds_after_two_loads() == 2
    monkeypatch.setattr(simulated_tensorrt, "__version__", "11.4.0")
    assert count_builds_after_two_loads() == 3
    assert count_builds_after_two_loads(get_shipped_model_path()) == 4


@pytest.mark.parametrize("corruption", ["truncated", "empty", "new driver", "wrong outputs"])
def test_stale_engine_is_rebuilt(gpu, cache_directory, corruption):
    load_backend()
    (engine_path,) = cache_directory.iterdir()
    if corruption == "new driver":
        gpu.driver_version += 1
    elif corruption == "wrong outputs":
        gpu.transform_output = lambda values: values if gpu.build_count > 1 else values[:, ::-1]
    else:
        engine_path.write_bytes(engine_path.read_bytes()[: 1000 if corruption == "truncated" else 0])
    load_backend(), load_backend()
    assert gpu.build_count == 2


def test_unwritable_cache_only_logs_a_warning(gpu, cache_directory, caplog):
    cache_directory.write_text("a file in place of the directory")
    assert "TensorRT" in load_backend()
    assert "cannot be cached" in caplog.text


def test_engine_is_cached_in_systemd_cache_directory(gpu, tmp_path, monkeypatch):
    monkeypatch.setenv("CACHE_DIRECTORY", str(tmp_path / "service"))
    load_backend()
    assert len(list((tmp_path / "service").glob("*.engine"))) == 1


@pytest.mark.parametrize(
    "transform_output",
    [
        lambda values: values + 2 * OUTPUT_TOLERANCE,
        lambda values: values * np.nan,
        lambda values: values[::-1],
        lambda values: values[:1],
        lambda values: values if len(values) > 1 else 0,
    ],
    ids=["offset", "nan", "fruit swapped", "first fruit only", "wrong for batch of 1"],
)
def test_mismatching_engine_is_neither_used_nor_cached(gpu, cache_directory, transform_output):
    gpu.transform_output = transform_output
    with pytest.raises(InputError, match="differs from ONNX Runtime"):
        load_backend()
    assert "ONNX Runtime" in load_backend(backend="auto")
    assert not cache_directory.exists()


@pytest.mark.parametrize(
    ("fault", "reason"),
    [
        ("driver", "no CUDA-capable device"),
        ("build", "could not build"),
        ("context", "could not allocate memory"),
        ("memory", "out of memory"),
        ("execute", "could not run"),
    ],
)
def test_gpu_fault_raises_for_tensorrt_and_falls_back_for_auto(gpu, caplog, fault, reason):
    caplog.set_level(logging.INFO)
    gpu.faults = {fault}
    with pytest.raises(InputError, match=reason):
        load_backend()
    assert "ONNX Runtime" in load_backend(backend="auto")
    assert reason in caplog.text


def test_missing_packages_are_reported(monkeypatch):
    monkeypatch.setitem(sys.modules, "pycuda", None)
    with pytest.raises(InputError, match="pycuda and tensorrt must both be installed"):
        load_backend()


def test_runtime_gpu_failure_gives_zero_confidence_or_raises(gpu):
    with Classifier(SMALL_MODEL, "tensorrt") as classifier:
        measurements = generate_synthetic_fruit(classifier.metadata)
        gpu.transform_output = lambda values: values * np.nan
        assert {prediction.confidence for prediction in classifier.classify_fruit(measurements)} == {0}
        gpu.faults = {"execute"}
        with pytest.raises(Exception, match="could not run"):
            classifier.classify_fruit(measurements)
