import threading
from contextlib import ExitStack, closing, contextmanager

import httpx
import pytest

from sorter.capture.recording import FrameAction
from sorter.console.demo_line import open_demo_line
from sorter.console.server import serve_console
from sorter.frame import Frame
from sorter.records.store import RecordStore
from sorter.runtime.controller import LineController
from sorter.runtime.resources import open_resources
from sorter.settings.console import ConsoleSettings
from sorter.settings.line import LineSettings
from sorter.settings.reader import read_yaml
from sorter.simulator.demo import DemoConfig

FRAMES_PER_S, TRAVEL_PER_FRAME_MM = 20, 45


class IdleLine:
    """A line that gets frames only from `feed_frames`. In between, a thread runs the console's commands."""

    def __init__(self, controller, config_path, belt):
        self.client, self.config_path = controller.client, config_path
        self._controller, self._belt, self._frame_count = controller, belt, 0
        self._controller_lock, self._stop_event = threading.Lock(), threading.Event()
        self._thread = threading.Thread(target=self._run_commands)
        self._thread.start()

    def feed_frames(self, frame_count):
        with self._controller_lock:
            for index in range(self._frame_count, self._frame_count + frame_count):
                frame = Frame(index, index / FRAMES_PER_S, self._belt.render_image(TRAVEL_PER_FRAME_MM * index))
                self._controller.process_frame(frame, frame.host_s, FrameAction.PROCESS)
            self._frame_count += frame_count
            self._controller.wait_for_grading()
        self.client.store.flush()

    def serve_console(self, **settings):
        return serve_console(ConsoleSettings(port=0, **settings), self.client, self.config_path)

    def close(self):
        self._stop_event.set()
        self._thread.join()

    def _run_commands(self):
        while not self._stop_event.wait(0.05):
            with self._controller_lock:
                self._controller.process_frame(None, self._frame_count / FRAMES_PER_S, FrameAction.SKIP)


@pytest.fixture(scope="session")
def open_idle_line(tmp_path_factory):
    """A function that opens an IdleLine with the demo's settings and an empty database."""
    with open_demo_line(DemoConfig(speed_mm_s=900, fruit_per_s=12), tmp_path_factory.mktemp("line"), 0) as demo_line:
        config_path, belt = demo_line.config_path, demo_line.belt

    @contextmanager
    def open_line():
        with (
            open_resources(read_yaml(config_path, LineSettings)) as resources,
            closing(RecordStore(tmp_path_factory.mktemp("records"), 100)) as store,
            closing(LineController(resources, store=store)) as controller,
            closing(IdleLine(controller, config_path, belt)) as line,
        ):
            yield line

    return open_line


@pytest.fixture(scope="session")
def idle_line(open_idle_line):
    with open_idle_line() as line:
        line.feed_frames(100)
        yield line


@pytest.fixture(scope="session")
def connect_api():
    """A function that returns an HTTP client for the API of the console at a URL."""
    options = {"headers": {"Content-Type": "application/json"}, "timeout": 120, "trust_env": False}
    with ExitStack() as stack:
        yield lambda url: stack.enter_context(httpx.Client(base_url=f"{url}/api/", **options))


@pytest.fixture(scope="module")
def api(idle_line, connect_api):
    with idle_line.serve_console() as url:
        yield connect_api(url)
