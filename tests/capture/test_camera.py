"""Tests of the live camera, with streams served from loopback."""

import json
import os
import subprocess
import sys
import threading
from contextlib import suppress
from functools import partial
from http.server import BaseHTTPRequestHandler, SimpleHTTPRequestHandler, ThreadingHTTPServer
from importlib.util import find_spec

import cv2
import numpy as np
import pytest
from pydantic import ValidationError

from sorter.alarms import AlarmCode
from sorter.capture.camera import Camera
from sorter.capture.controls import AUTO_CONTROLS_OFF, apply_controls
from sorter.capture.opencv_camera import make_v4l2_controls
from sorter.capture.stream_camera import StreamCamera
from sorter.capture.stream_clock import StreamClock
from sorter.settings.camera import CameraSettings
from sorter.simulator.stream import SimulatedStream
from tests.capture.test_footage_files import encode_video
from tests.service.namespaces import LOOPBACK_ONLY_PREFIX, requires_root
from tests.service.service_process import wait_until

IMAGES = [np.full((48, 64, 3), 2 * i, np.uint8) for i in range(128)]


def test_hung_reader_is_killed_and_camera_recovers():
    with SimulatedStream(IMAGES, 50) as stream, Camera(CameraSettings(source=stream.url, timeout_s=0.5)) as camera:
        frame_before = camera.read_frame(60)
        reader, stream.fault = camera._reader, "hung"
        wait_until(lambda: camera.alarm)
        assert camera.alarm.code is AlarmCode.CAMERA and "sent no frame" in camera.alarm.message
        wait_until(lambda: reader.poll() == -9)
        while camera.read_frame(0):
            pass
        stream.fault = None
        frame_after = camera.read_frame(60)
        assert (
            camera.alarm is None
            and frame_after.index > frame_before.index
            and frame_after.host_s > frame_before.host_s + 0.5
        )
    assert camera._reader.poll() is not None
    assert camera.worker.failure is None


def test_slow_consumer_gets_recent_frames_and_indices_count_drops():
    with SimulatedStream(IMAGES, 50) as stream, Camera(CameraSettings(source=stream.url, timeout_s=60)) as camera:
        first = camera.read_frame(60)
        wait_until(lambda: camera._frame_count > first.index + 56)
        later = camera.read_frame(60)
    assert later.index - first.index > 20
    brightness_change = int(later.bgr_image[0, 0, 0]) - int(first.bgr_image[0, 0, 0])
    assert round(brightness_change / 2) % 128 == (later.index - first.index) % 128


def test_wrong_size_raises_alarm_without_credentials():
    with SimulatedStream(IMAGES, 50) as stream:
        source = stream.url.replace("//", "//admin:secret@") + "?token=secret"
        with Camera(CameraSettings(source=source, width_px=640)) as camera:
            message = wait_until(lambda: camera.alarm).message
    assert "gives 64×48" in message and "secret" not in message


def test_http_mjpeg_has_no_synthesized_timestamps():
    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.send_header("Content-Type", "multipart/x-mixed-replace; boundary=frame")
            self.end_headers()
            with suppress(OSError):
                for jpeg in (cv2.imencode(".jpg", image)[1].tobytes() for image in IMAGES):
                    part_header = f"--frame\r\nContent-Type: image/jpeg\r\nContent-Length: {len(jpeg)}\r\n\r\n"
                    self.wfile.write(part_header.encode() + jpeg + b"\r\n")

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.05]).start()
        try:
            with Camera(CameraSettings(source=f"http://127.0.0.1:{server.server_port}/video")) as camera:
                assert camera.read_frame(60).bgr_image.shape == (48, 64, 3)
            stream_camera = StreamCamera(CameraSettings(source=f"http://127.0.0.1:{server.server_port}/video"))
            assert [stream_camera.read_image()[1] for _ in range(5)] == [0] * 5
        finally:
            server.shutdown()


def test_stream_shape_is_independent_of_join_position(tmp_path):
    codec_options = ("-vf", "noise=alls=60:allf=t,setsar=4/3", "-c:v", "libx264", "-qp", 1, "-g", 20)
    content = encode_video(tmp_path / "a.ts", *codec_options, duration_s=2).read_bytes()
    (tmp_path / "joined.ts").write_bytes(content[188 * 100 :])
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path)) as server:
        threading.Thread(target=server.serve_forever, args=[0.05]).start()
        try:
            for name in ("a.ts", "joined.ts"):
                camera = StreamCamera(CameraSettings(source=f"http://127.0.0.1:{server.server_port}/{name}"))
                assert camera.read_image()[0].shape == (64, 128, 3)
        finally:
            server.shutdown()


@pytest.mark.parametrize("jump_s", [-50, 50])
def test_camera_clock_jump_does_not_shift_frames(jump_s):
    clock, exposures_s = StreamClock(), 1000 + np.arange(60) / 30
    estimated_s = [
        clock.estimate_host_time_s(time_s - 900 + jump_s * (time_s > 1001), time_s) for time_s in exposures_s
    ]
    assert estimated_s == pytest.approx(exposures_s, abs=0.005)


@pytest.mark.parametrize(
    ("to_timestamp", "max_error_ms"),
    [
        (lambda time_s: time_s, 0),
        (lambda time_s: time_s - 900, 6),
        (lambda time_s: time_s - 0.9, 6),
        (lambda time_s: 0, 30),
        (lambda time_s: 5, 30),
    ],
    ids=["host clock", "camera clock", "stale", "zero", "stuck"],
)
def test_estimated_time_error_is_bounded_for_any_timestamp_source(to_timestamp, max_error_ms):
    clock, exposures_s = StreamClock(), 1000 + np.arange(600) / 30
    arrivals_s = exposures_s + np.random.default_rng(0).uniform(0, 0.03, 600)
    estimated_s = np.array(
        [
            clock.estimate_host_time_s(to_timestamp(time_s), arrival)
            for time_s, arrival in zip(exposures_s, arrivals_s, strict=True)
        ]
    )
    assert 1000 * abs(estimated_s - exposures_s)[60:].max() <= max_error_ms


def test_frames_queued_during_stall_keep_their_timestamps():
    clock, exposures_s = StreamClock(), 1000 + np.arange(200) / 30
    arrivals_s = np.where(abs(exposures_s - 1003) < 0.7, 1003.7 + (exposures_s - 1002.3) / 100, exposures_s)
    estimated_s = [
        clock.estimate_host_time_s(time_s - 900, arrival)
        for time_s, arrival in zip(exposures_s, arrivals_s, strict=True)
    ]
    assert estimated_s == pytest.approx(exposures_s, abs=0.005)


class FakeWebcam(dict):
    """A fake V4L2 `cv2.VideoCapture`. Missing controls read -1, and automatic mode ignores a manual exposure."""

    def get(self, property_id):
        return super().get(property_id, -1)

    def set(self, property_id, value):
        if property_id != cv2.CAP_PROP_EXPOSURE or self[cv2.CAP_PROP_AUTO_EXPOSURE] == 1:
            self[property_id] = min(value, 100) if property_id == cv2.CAP_PROP_GAIN else value


def test_v4l2_controls_are_applied_in_order_and_read_back():
    webcam = FakeWebcam(
        {cv2.CAP_PROP_AUTO_EXPOSURE: 3, cv2.CAP_PROP_AUTO_WB: 1, cv2.CAP_PROP_EXPOSURE: 156, cv2.CAP_PROP_GAIN: 0}
    )
    readback = apply_controls(
        make_v4l2_controls(webcam), {"exposure_ms": 0.5, "gain": 200, "white_balance_k": 4600, **AUTO_CONTROLS_OFF}
    )
    assert readback.values == {"auto_exposure": 0, "auto_white_balance": 0, "exposure_ms": 0.5, "gain": 100}
    assert readback.errors == ["gain reads 100, not 200", "it has no control for white_balance_k"]
    assert (webcam[cv2.CAP_PROP_AUTO_EXPOSURE], webcam[cv2.CAP_PROP_EXPOSURE]) == (1, 5)


@pytest.mark.parametrize("values", [{"source": "pylon:1234"}, {"source": "rtsp://127.0.0.1/", "exposure_ms": 1}])
def test_unsupported_source_or_control_is_rejected(values):
    with pytest.raises(ValidationError):
        CameraSettings(**values)


BASLER_SCRIPT = """
import json
from sorter.capture.camera import Camera
from sorter.settings.camera import CameraSettings
from tests.service.service_process import wait_until

with Camera(CameraSettings(source="pylon:emulator")) as camera:
    message = wait_until(lambda: camera.alarm).message
values = {"source": "pylon:emulator/0815-0001", "width_px": 320, "height_px": 200, "exposure_ms": 2, "gain": 9999}
with Camera(CameraSettings(**values, frames_per_s=30)) as camera:
    shape, first = camera.read_frame(60).bgr_image.shape, camera.control_readback
    camera.reopen()
    wait_until(lambda: camera.control_readback is not first and not camera.alarm)
    print(json.dumps([message, shape, vars(first), vars(camera.control_readback)]))
"""


@requires_root
@pytest.mark.skipif(not find_spec("pypylon"), reason="needs the basler extra")
def test_basler_controls_are_restored_after_reconnect(pytestconfig):
    result = subprocess.run(
        [*LOOPBACK_ONLY_PREFIX, sys.executable, "-c", BASLER_SCRIPT],
        env=os.environ | {"PYLON_CAMEMU": "2"},
        cwd=pytestconfig.rootpath,
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stderr
    message, shape, first_readback, second_readback = json.loads(result.stdout)
    assert "0815-0000, 0815-0001" in message
    assert shape == [200, 320, 3]
    assert first_readback == second_readback
    assert first_readback["values"]["exposure_ms"] == 2
    [error] = first_readback["errors"]
    assert "not 9999" in error
