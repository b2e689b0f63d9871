"""The checks of `sorter doctor`, from the settings to the diverters."""

import math
import os
import shutil
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from statistics import median
from typing import Literal, NamedTuple

from sorter.actuation.driver import Driver
from sorter.actuation.driver_factory import open_driver
from sorter.capture.camera import Camera
from sorter.capture.controls import ControlReadback
from sorter.capture.image_validator import ImageFault, ImageValidator
from sorter.errors import InputError
from sorter.frame import Frame
from sorter.records.database import DATABASE_FILENAME, open_for_reading
from sorter.records.frame_recorder import MIN_FREE_DISK_BYTES
from sorter.runtime.pipeline import SortingPipeline
from sorter.runtime.resources import LineResources, open_resources
from sorter.runtime.throughput_monitor import ThroughputMonitor
from sorter.service.instance_lock import is_instance_locked
from sorter.settings.line import LiveSettings
from sorter.settings.reader import read_yaml

_BOARD_TIMEOUT_S = 4
_CAMERA_TIMEOUT_S = 10
_SAMPLING_DURATION_S = 3
_LINK_LATENCY_S = 0.02  # For a command to reach the board, through an adapter that buffers bytes for 16 ms.
_ASSUMED_LATENCY_S = 0.05
_ASSUMED_FRAMES_PER_S = 30


@dataclass(frozen=True)
class CheckResult:
    check: str
    verdict: Literal["ok", "warn", "fail", "skipped"]
    text: str


@dataclass
class _Timing:
    """A field is None if it could not be measured."""

    frames_per_s: float | None = None
    latency_s: float | None = None
    speed_mm_s: float | None = None


class _FrameSample(NamedTuple):
    frame_index: int
    host_s: float
    fault: ImageFault | None


def run_diagnostics(config_path: Path, top_speed_mm_s: float | None) -> Iterator[CheckResult]:
    with ExitStack() as stack:
        try:
            settings = read_yaml(config_path, LiveSettings)
            is_running = is_instance_locked(directory := settings.get_records_directory(config_path))
            # Building an engine, or only opening the GPU, could stall the line that uses it.
            overrides = {"backend": "onnxruntime"} if is_running else {}
            resources = stack.enter_context(open_resources(settings.model_copy(update=overrides)))
        except InputError as error:
            yield CheckResult("settings", "fail", str(error))
            return
        configuration, timing = resources.configuration, _Timing(settings.camera.frames_per_s)
        yield CheckResult("settings", "ok", f"{len(settings.outlets)} outlets, recipe {configuration.recipe_id}.")
        if settings.calibration:
            yield CheckResult("calibration", "ok", f"{configuration.calibration_id}.")
        else:
            text = "mm_per_px ignores lens distortion and the fruit's height. Run `sorter calibrate`."
            yield CheckResult("calibration", "warn", text)
        yield _check_disk(directory, settings.records.max_mb)
        if is_running:
            for check in ("back end", "board", "camera"):
                yield CheckResult(check, "skipped", "The line is running and uses it. Stop the line to check it.")
        else:
            backend = resources.classifier.backend
            yield CheckResult("back end", "ok", f"{configuration.model_id} on {backend.description}.")
            assert settings.driver_settings
            with closing(open_driver(settings.driver_settings)) as driver:  # The board may trigger the camera.
                yield _check_board(settings, driver)
                yield from _check_camera(settings, resources, timing)
        yield _check_outlet_distances(settings, timing, top_speed_mm_s or timing.speed_mm_s)


def _check_disk(directory: Path, max_mb: float) -> CheckResult:
    make_result = partial(CheckResult, "disk")
    ancestor = next(path for path in (directory.resolve(), *directory.resolve().parents) if path.exists())
    if not ancestor.is_dir() or not os.access(ancestor, os.W_OK):
        return make_result("fail", f"{ancestor} is not a writable directory. Correct that, or set records.folder.")
    used_bytes = 0
    if (directory / DATABASE_FILENAME).exists():
        try:
            with open_for_reading(directory):
                used_bytes = (directory / DATABASE_FILENAME).stat().st_size
        except InputError as error:
            return make_result("fail", str(error))
    free_mb, min_free_mb = shutil.disk_usage(ancestor).free / 1e6, MIN_FREE_DISK_BYTES / 1e6
    if free_mb < (required_mb := max(0, max_mb - used_bytes / 1e6) + min_free_mb):
        text = f"{free_mb:.0f} MB are free, and {required_mb:.0f} are needed. Free space, or lower records.max_mb."
        return make_result("fail" if free_mb < min_free_mb else "warn", text)
    return make_result("ok", f"{free_mb / 1000:.1f} GB free for {directory}.")


def _check_board(settings: LiveSettings, driver: Driver) -> CheckResult:
    is_ready = driver.wait_until_ready(_BOARD_TIMEOUT_S)
    try:
        settings.check_channel_count(driver.channel_count)
    except InputError as error:
        return CheckResult("board", "fail", str(error))
    if (text := driver.format_alarms()) or not is_ready:
        return CheckResult("board", "fail", text or "It does not answer. Check its cable and its port.")
    return CheckResult("board", "ok", f"It answers, with {driver.channel_count} channels.")


def _check_camera(settings: LiveSettings, resources: LineResources, timing: _Timing) -> Iterator[CheckResult]:
    """Run the pipeline on live frames without a driver, and fill in `timing`."""
    validator, throughput = ImageValidator(settings.belt.roi), ThroughputMonitor(math.inf)
    make_result, samples, speeds_mm_s = partial(CheckResult, "camera"), [], []
    with Camera(settings.camera) as camera, closing(SortingPipeline(resources, None, throughput)) as pipeline:
        try:
            for frame in _sample_frames(camera):
                samples.append(_FrameSample(frame.index, frame.host_s, validator.detect_fault(frame)))
                pipeline.process_frame(frame, frame.host_s)
                list(pipeline.collect_records())  # This adds their latencies to `throughput`.
                if pipeline.motion and pipeline.motion.is_measured:
                    speeds_mm_s.append(pipeline.motion.speed_mm_s)
        except InputError as error:
            yield CheckResult("calibration", "fail", str(error))
            return
        if len(samples) < 2:
            alarm = camera.alarm
            yield make_result("fail", alarm.message if alarm else "It sends no frames. Check its cable and trigger.")
            return
    samples = samples[len(samples) // 3 :]  # The first frames arrive in a burst.
    interval_count = samples[-1].frame_index - samples[0].frame_index
    timing.frames_per_s = interval_count / (samples[-1].host_s - samples[0].host_s)
    timing.latency_s = (throughput.get_summary()["latency_p99_ms"] or 0) / 1000 or None
    timing.speed_mm_s = median(speeds_mm_s) if speeds_mm_s else None
    mode = f"{frame.image.shape[1]}×{frame.image.shape[0]} at {timing.frames_per_s:.1f} frames/s"
    if faults := [sample.fault for sample in samples if sample.fault]:
        yield make_result("fail" if 2 * len(faults) > len(samples) else "warn", f"{mode}. {faults[-1].alarm.message}")
    elif (requested_rate := settings.camera.frames_per_s) and abs(timing.frames_per_s / requested_rate - 1) > 0.1:
        remedy = "Shorten the exposure, set fourcc: MJPG, or choose a mode that it has"
        yield make_result("fail", f"{mode}, not {requested_rate:g}. {remedy}.")
    elif dropped_count := interval_count + 1 - len(samples):
        yield make_result("fail", f"{mode}, and {dropped_count} were dropped. Lower the rate or the image size.")
    else:
        yield make_result("ok", f"{mode}.")
    yield _check_controls(camera.control_readback)
    yield from (CheckResult("picture", "warn", text[0].upper() + text[1:]) for text in pipeline.warnings.values())


def _check_controls(readback: ControlReadback) -> CheckResult:
    if readback.errors:
        return CheckResult("controls", "fail", f"{'; '.join(readback.errors)}. Under camera, set supported values.")
    if values := ", ".join(f"{name} {value:g}" for name, value in readback.values.items()):
        return CheckResult("controls", "ok", f"Locked: {values}.")
    return CheckResult("controls", "warn", "sorter cannot lock this source. Lock its exposure, gain and white balance.")


def _sample_frames(camera: Camera) -> Iterator[Frame]:
    end_s, has_started = time.monotonic() + _CAMERA_TIMEOUT_S, False
    while time.monotonic() < end_s and not camera.alarm:
        if frame := camera.read_frame(0.1):
            end_s, has_started = end_s if has_started else time.monotonic() + _SAMPLING_DURATION_S, True
            yield frame


def _check_outlet_distances(settings: LiveSettings, timing: _Timing, speed_mm_s: float | None) -> CheckResult:
    make_result, outlets = partial(CheckResult, "reach"), settings.outlets
    if not outlets:
        return make_result("warn", "There are no outlets, so every fruit rides to the belt's end. Add them.")
    # A fruit is decided at the first frame after it crosses the counting line.
    frame_interval_s = 1 / (timing.frames_per_s or _ASSUMED_FRAMES_PER_S)
    decision_s = frame_interval_s + (timing.latency_s or _ASSUMED_LATENCY_S) + _LINK_LATENCY_S
    leads_s = {name: decision_s + (outlet.delay_ms + outlet.pulse_ms / 2) / 1000 for name, outlet in outlets.items()}
    limit_mm_s, name = min((outlets[name].distance_mm / lead_s, name) for name, lead_s in leads_s.items())
    basis = "measured" if timing.latency_s else f"assuming {_ASSUMED_LATENCY_S * 1000:g} ms to decide"
    text = f"'{name}' can be reached in time up to {limit_mm_s:.0f} mm/s ({basis})"
    if not speed_mm_s:
        return make_result("warn", f"{text}. Give --top-speed-mm-s, or run the loaded belt, to compare.")
    if speed_mm_s > limit_mm_s:
        remedy = f"Move it to {speed_mm_s * leads_s[name]:.0f} mm or more from the counting line, or slow the belt"
        return make_result("fail", f"{text}, not at {speed_mm_s:.0f}. {remedy}.")
    return make_result("ok", f"{text}, so at {speed_mm_s:.0f} too.")
