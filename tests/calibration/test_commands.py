import json
import sys
import threading
import time
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from subprocess import PIPE, Popen

import cv2
import pytest

from sorter.calibration.target import CalibrationTarget
from sorter.optics.calibration import load_optics
from sorter.simulator.optics import make_simulated_optics
from sorter.simulator.target_renderer import TargetRenderer


def test_calibration_from_photos_is_saved_and_passes_check(sorter, target_directory, tmp_path):
    output_path, belt_path = tmp_path / "cal.yaml", target_directory / "belt.jpg"
    result = sorter(
        "calibrate", target_directory, "--belt", belt_path, "--thickness-mm", 3, "--out", output_path, "--json"
    )
    report = json.loads(result.stdout)
    assert report["focal_px"] == pytest.approx(1500, abs=1)
    assert report["rms_px"] < 0.05
    assert report["views"] == 9
    assert load_optics(output_path).camera_height_mm == report["camera_height_mm"] == pytest.approx(483, abs=0.2)
    assert cv2.imread(report["coverage_picture"]).shape[1] == 1280

    assert "has not moved" in sorter("calibrate", "--check", output_path, belt_path, "--same-place").stdout
    assert json.loads(
        sorter("calibrate", "--check", output_path, target_directory / "view1.jpg", "--json", status=1).stdout
    )["moved"]


def test_video_without_belt_view_calibrates_lens_only(sorter, target_photos, tmp_path):
    video = cv2.VideoWriter(str(tmp_path / "wave.avi"), cv2.VideoWriter.fourcc(*"MJPG"), 10, (1280, 720))
    for view in target_photos[0]:
        video.write(cv2.blur(view, (15, 1)))
        video.write(view)
    video.release()
    result = sorter("calibrate", tmp_path / "wave.avi", "--out", tmp_path / "lens.yaml")
    assert "8 of 1280×720" in result.stdout
    assert "lens only" in result.stdout


@pytest.fixture
def mjpeg_camera():
    """An MJPEG camera on loopback. It streams the target on the belt until the event is set, then handheld poses."""
    renderer = TargetRenderer(make_simulated_optics(), CalibrationTarget.from_spec(), seed=2)
    handheld_images = renderer.render_standard_poses() + [
        renderer.render_handheld((0, 0), (20, 0), rotation_deg) for rotation_deg in range(40, 360, 45)
    ]
    belt_jpeg, *handheld_jpegs = (
        cv2.imencode(".jpg", image)[1].tobytes() for image in [renderer.render_on_belt(), *handheld_images]
    )
    handheld_event, stop_event = threading.Event(), threading.Event()

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.send_header("Content-Type", "multipart/x-mixed-replace; boundary=frame")
            self.end_headers()
            with suppress(OSError):
                while not stop_event.is_set():
                    for jpeg in handheld_jpegs if handheld_event.is_set() else [belt_jpeg, *extra_belt_jpegs]:
                        self.wfile.write(b"--frame\r\nContent-Type: image/jpeg\r\n\r\n" + jpeg + b"\r\n")
                        time.sleep(0.05)

    extra_belt_jpegs = [
        cv2.imencode(".jpg", renderer.render_on_belt())[1].tobytes() for _ in range(2)
    ]  # Identical frames would count as a frozen camera.
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/", handheld_event
        stop_event.set()
        server.shutdown()


def test_live_camera_supports_check_and_calibration(sorter, mjpeg_camera, calibration_result, tmp_path):
    url, handheld_event = mjpeg_camera
    calibration_result.save(tmp_path / "old.yaml")
    assert "Sizes still hold" in sorter("calibrate", "--check", tmp_path / "old.yaml", "--camera", url).stdout

    command = [sys.executable, "-m", "sorter", "calibrate", "--camera", url, "--out", tmp_path / "cal.yaml", "--json"]
    with Popen(command, stdin=PIPE, stdout=PIPE, stderr=PIPE, text=True) as process:
        print("y", file=process.stdin, flush=True)
        stderr = ""
        for line in process.stderr:
            stderr += line
            if "Pick the target up" in line:
                handheld_event.set()
        output = process.stdout.read()
    assert process.returncode == 0, stderr
    assert "Show the target at" in stderr
    assert json.loads(output)["camera_height_mm"] == pytest.approx(480, abs=0.3)


def test_failed_calibration_keeps_existing_output(sorter, target_directory, tmp_path):
    output_path = tmp_path / "cal.yaml"
    output_path.write_text("earlier")
    assert "Too few" in sorter("calibrate", target_directory / "view1.jpg", "--out", output_path, status=2).stderr
    assert [(path, path.read_text()) for path in tmp_path.iterdir()] == [(output_path, "earlier")]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["calibrate", "{photo}"], "--out FILE"),
        (["calibrate", "--out", "{tmp}/cal.yaml"], "Give photos or a video"),
        (["calibrate", "--out", "{photo}", "{photo}"], "would replace a file of another kind"),
        (["calibrate", "{photo}", "--out", "{tmp}/missing/cal.yaml"], "cannot be written"),
        (["calibrate", "--camera", "{tmp}/video9", "--belt", "{photo}", "--out", "{tmp}/cal.yaml"], "video9"),
        (["calibrate", "--camera", "pylon:webcam", "--out", "{tmp}/cal.yaml"], "--camera: should be pylon:usb"),
        (["calibrate", "{photo}", "--out", ""], "is empty"),
        (["calibrate", "--check", "calibration/simulated-camera.yaml", "{tmp}"], "needs one view"),
        (["target", "--out", "{photo}"], "would replace a file of another kind"),
    ],
)
def test_invalid_arguments_exit_with_message(sorter, target_directory, tmp_path, arguments, message):
    formatted_arguments = [argument.format(photo=target_directory / "belt.jpg", tmp=tmp_path) for argument in arguments]
    assert message in sorter(*formatted_arguments, status=2).stderr


@pytest.mark.parametrize("name", ["line.yaml", "recipe.yaml"])
def test_calibration_does_not_overwrite_settings_or_recipe(sorter, target_directory, tmp_path, name):
    sorter("init", tmp_path)
    original_content = (tmp_path / name).read_bytes()
    assert "its own file" in sorter("calibrate", target_directory, "--out", tmp_path / name, status=2).stderr
    assert (tmp_path / name).read_bytes() == original_content


def test_target_command_uses_requested_paper_size(sorter, tmp_path):
    sorter("target", "--paper", "letter", "--out", tmp_path / "target.pdf")
    assert b"/MediaBox [ 0 0 792 612 ]" in (tmp_path / "target.pdf").read_bytes()
