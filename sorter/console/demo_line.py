"""A continuous simulated line with real settings, recipes and records, for `sorter demo --console`."""

import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import count, takewhile
from pathlib import Path
from typing import Any

import numpy as np

from sorter.calibration.session import calibrate_from_images
from sorter.classification.classifier import Classifier
from sorter.console.server import serve_console
from sorter.console.settings_file import SettingsFile
from sorter.errors import InputError
from sorter.frame import Frame
from sorter.optics.mapping import Optics
from sorter.records.store import RecordStore
from sorter.runtime.controller import LineController
from sorter.runtime.resources import open_resources
from sorter.service.instance_lock import acquire_instance_lock
from sorter.settings.console import ConsoleSettings
from sorter.settings.yaml_io import edit_yaml
from sorter.simulator.continuous_belt import ContinuousBelt, SpriteSource
from sorter.simulator.demo import LANE_COUNT, LANE_WIDTH_MM, DemoConfig, compute_lane_edges_px, load_photo_sprites
from sorter.simulator.optics import make_simulated_optics
from sorter.simulator.sprites import VARIETIES, VarietySpec, render_date_sprite
from sorter.simulator.stepped_board import SteppedBoard
from sorter.simulator.target_renderer import render_target_photos

_DEMO_FILE_HEADER = b"# A simulated line, from `sorter demo --console`.\n"
_MIN_LENGTH_MM_BY_OUTLET = {"Extra": 45, "Class I": 41, "Dry": 36, "Paste": 30}
_VARIETY_FRACTIONS = (0.55, 0.17, 0.12, 0.07, 0.06)
# A yellow variety that the model does not know, so that there is something to teach.
_NOVEL_VARIETY, _NOVEL_FRACTION = "Barhi", 0.03
_NOVEL_VARIETY_SPEC = VarietySpec(33.0, 25.0, (45, 175, 215), squareness=2.1)
_MAX_TRAVEL_PER_FRAME_MM = 25
_MIN_FRAMES_PER_S = 20


@dataclass(frozen=True)
class DemoLine:
    url: str
    config_path: Path
    line: LineController
    belt: ContinuousBelt
    board: SteppedBoard
    speed_mm_s: float

    def run(self, should_stop: Callable[[], bool]) -> None:
        """Feed `line` from the calling thread. Time is simulated, and runs as fast as real time or, if busy, slower."""
        interval_s = 1 / max(_MIN_FRAMES_PER_S, self.speed_mm_s / _MAX_TRAVEL_PER_FRAME_MM)
        for frame_index in takewhile(lambda _: not should_stop(), count()):
            next_frame_s, now_s = time.monotonic() + interval_s, frame_index * interval_s
            self.board.advance_to(now_s)
            self.line.process_frame(Frame(frame_index, now_s, self.belt.render_image(self.speed_mm_s * now_s)), now_s)
            self.line.wait_for_grading()
            del self.board.device.edges[:-1000]
            time.sleep(max(0, next_frame_s - time.monotonic()))


@contextmanager
def open_demo_line(demo: DemoConfig, directory: Path | None, port: int) -> Iterator[DemoLine]:
    """Resume from the files in `directory`, or use a temporary directory if it is None."""
    optics = make_simulated_optics((960, 540), focal_px=1125)
    with Classifier(demo.model_path, "onnxruntime") as classifier:
        classes = classifier.classes
    pitch_mm = demo.speed_mm_s / demo.fruit_per_s
    belt = ContinuousBelt(optics, _make_sprite_sources(demo, classes), LANE_COUNT, LANE_WIDTH_MM, pitch_mm, demo.seed)
    with ExitStack() as stack:
        config_path = (directory or Path(stack.enter_context(tempfile.TemporaryDirectory()))) / "line.yaml"
        if not config_path.exists():
            _write_initial_files(config_path, optics, demo, classes)
        elif not config_path.read_bytes().startswith(_DEMO_FILE_HEADER):
            raise InputError(f"{config_path}: was not created by the demo. Pass an empty directory to --folder.")
        stack.enter_context(acquire_instance_lock(records_directory := config_path.with_suffix(".records")))
        with SettingsFile(config_path).update_settings({"board.port": "simulated"}) as settings:
            assert settings.board
            board = SteppedBoard(settings.board)
        resources = stack.enter_context(open_resources(settings))
        store = stack.enter_context(closing(RecordStore(records_directory, settings.records.max_mb)))
        line = stack.enter_context(closing(LineController(resources, board.driver, store=store)))
        console_settings = settings.console or ConsoleSettings(port=port)
        url = stack.enter_context(serve_console(console_settings, line.client, config_path, belt.feed))
        yield DemoLine(url, config_path, line, belt, board, demo.speed_mm_s)


def _make_sprite_sources(demo: DemoConfig, classes: Sequence[str]) -> dict[str, SpriteSource]:
    rng = np.random.default_rng(demo.seed + 1)
    if demo.photos:
        return {name: (1, sprites.__next__) for name, sprites in load_photo_sprites(demo, classes, rng).items()}
    fractions = zip(VARIETIES, _VARIETY_FRACTIONS, strict=True)
    sources = {name: (fraction, partial(render_date_sprite, name, rng)) for name, fraction in fractions}
    render_novel_sprite = partial(render_date_sprite, _NOVEL_VARIETY, rng, _NOVEL_VARIETY_SPEC)
    return {**sources, _NOVEL_VARIETY: (_NOVEL_FRACTION, render_novel_sprite)}


def _write_initial_files(config_path: Path, optics: Optics, demo: DemoConfig, classes: Sequence[str]) -> None:
    first_class, *other_classes = sorted(classes, key=lambda name: [*VARIETIES, name].index(name))
    variety_rules: list[dict[str, Any]] = [
        {"outlet": "Extra", "variety": [first_class], "length_mm": {"min": 41.5}},
        {"outlet": "Class I", "variety": [first_class]},
    ]
    classes_by_outlet = {"Dry": other_classes[:1], "Paste": other_classes[1:3]}
    variety_rules += [{"outlet": outlet, "variety": names} for outlet, names in classes_by_outlet.items() if names]
    length_rules = [{"outlet": name, "length_mm": {"min": min_mm}} for name, min_mm in _MIN_LENGTH_MM_BY_OUTLET.items()]
    outlets = {}
    for index, name in enumerate(_MIN_LENGTH_MM_BY_OUTLET):
        channels = list(range(LANE_COUNT * index, LANE_COUNT * (index + 1)))
        outlets[name] = {"distance_mm": 500 + 150 * index, "channels": channels, "delay_ms": 12, "pulse_ms": 20}
    settings = {
        "belt": {"direction": "right", "lanes": LANE_COUNT, "lane_edges_px": list(compute_lane_edges_px(optics))},
        "calibration": "calibration.yaml",
        "model": str(demo.model_path.absolute()),
        "recipe": "Export.yaml",
        "outlets": outlets,
        "log_interval_s": 60,
    }
    (directory := config_path.parent).mkdir(parents=True, exist_ok=True)
    if any(directory.iterdir()):
        raise InputError(f"{directory}: is not empty. Pass an empty directory to --folder.")
    calibrate_from_images(*render_target_photos(optics, demo.seed)).save(directory / "calibration.yaml")
    for name, rules in (("Export", variety_rules), ("By length", length_rules)):
        (directory / f"{name}.yaml").write_bytes(edit_yaml(None, {"default_outlet": "Belt end", "rules": rules}))
    config_path.write_bytes(_DEMO_FILE_HEADER + edit_yaml(None, settings))
