"""A complete simulated line: a rendered target and belt, the real pipeline and driver, and simulated diverters."""

import logging
import time
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from dataclasses import dataclass
from itertools import count, cycle
from pathlib import Path
from typing import Any

import numpy as np
from tqdm import tqdm

from sorter.actuation.driver_factory import open_driver
from sorter.calibration.session import calibrate_from_images
from sorter.capture.photos import list_photos
from sorter.classification.classifier import Classifier
from sorter.classification.metadata import get_shipped_model_path
from sorter.decision.recipe import Recipe
from sorter.decision.weight import load_density_table, normalize_variety_name
from sorter.detection.model import DetectorModel
from sorter.errors import InputError
from sorter.frame import Array, BgrImage, Frame
from sorter.optics.mapping import Optics
from sorter.records.annotated_video import annotate_image, open_video_writer
from sorter.records.outcome_tracker import FruitRecord
from sorter.runtime.controller import LineController
from sorter.runtime.prefetch import prefetch
from sorter.runtime.resources import LineResources
from sorter.settings.belt import BeltSettings
from sorter.settings.diverters import BoardSettings
from sorter.settings.line import LineSettings
from sorter.settings.reader import suggest_name
from sorter.simulator.board import SimulatedBoard
from sorter.simulator.diverters import compute_destinations, make_outlets
from sorter.simulator.layout import GroundTruthFruit, generate_layout
from sorter.simulator.optics import make_simulated_optics
from sorter.simulator.renderer import BeltRenderer, BeltSurface
from sorter.simulator.sprites import Sprite, extract_sprites, generate_date_sprites
from sorter.simulator.stepped_board import SteppedBoard
from sorter.simulator.target_renderer import render_target_photos

log = logging.getLogger(__name__)

LANE_COUNT = 3
LANE_WIDTH_MM = 70
FRAMES_PER_S = 30
_VIDEO_FRAMES_PER_S = 10  # Slow motion, so that the labels are legible.
_LEAD_IN_MM = 300
_HANDSHAKE_S = 2  # Simulated time for the driver to connect and synchronize its clock.
_BELT_END = "belt end"
_MAX_OUTLET_COUNT = 10  # The board has 32 channels.


@dataclass(frozen=True)
class DemoConfig:
    seconds: float = 8
    speed_mm_s: float = 1500
    fruit_per_s: float = 15
    """Per lane."""
    distance_error_mm: float = 0
    """The actual diverter distance minus the configured one."""
    photos: Path | None = None
    photo_mm_per_px: float = 0.146
    model: Path | None = None
    video: Path | None = None
    seed: int = 0
    realtime: bool = False

    @property
    def model_path(self) -> Path:
        return self.model or (get_shipped_model_path() if self.photos else get_shipped_model_path("drawn"))


def run_demo(config: DemoConfig) -> dict[str, Any]:
    rng, camera = np.random.default_rng(config.seed), make_simulated_optics()
    with ExitStack() as stack:
        classifier = stack.enter_context(Classifier(config.model_path))
        layout = _make_layout(config, classifier.classes, rng)
        renderer = BeltRenderer(camera, layout, BeltSurface(), seed=config.seed)
        if config.video:  # Opened first, so that an unwritable path fails before the run.
            writer = stack.enter_context(open_video_writer(config.video, _VIDEO_FRAMES_PER_S, renderer.render_image(0)))
        resources = _make_resources(stack.enter_context(DetectorModel()), classifier, camera, config.seed)
        outlets = resources.settings.outlets
        end_mm = config.seconds * config.speed_mm_s + max(outlet.distance_mm for outlet in outlets.values())
        travels_mm = np.arange(0, end_mm + 2 * _LEAD_IN_MM, config.speed_mm_s / FRAMES_PER_S).tolist()

        board: SimulatedBoard | SteppedBoard
        if config.realtime:
            board = stack.enter_context(SimulatedBoard())
            driver = open_driver(BoardSettings(port=board.port))
            executor = stack.enter_context(ThreadPoolExecutor(1, "rendering"))  # A camera also works in parallel.
            images = prefetch(executor, renderer.render_image, travels_mm, depth=4)
        else:
            board = SteppedBoard(BoardSettings(port="simulated"))
            board.advance_to(_HANDSHAKE_S)
            driver, images = board.driver, map(renderer.render_image, travels_mm)
        log.info("Sorting %d dates in %s time", len(layout), "real" if config.realtime else "simulated")
        records: dict[int, FruitRecord] = {}
        controller = LineController(resources, driver, lambda record: records.update({record.fruit.id: record}))
        with closing(controller):
            if not driver.wait_until_ready(timeout_s=20):
                raise RuntimeError(f"The simulated board did not answer: {driver.format_alarms()}")
            start_s, elapsed_s, outlines = _process_images(controller, board, images)
        if config.video:  # A second pass, because a fruit's outcome is known only after it has left the image.
            for index, travel_mm in enumerate(tqdm(travels_mm, "Writing the video", disable=None, leave=False)):
                writer.write(annotate_image(renderer.render_image(travel_mm), outlines[index], records))

    def get_travel_mm(host_s: float) -> float:
        """A diverter that is farther away is equivalent to a belt that has traveled less."""
        return (host_s - start_s) * config.speed_mm_s - config.distance_error_mm

    summary = controller.throughput.total_counters.get_summary(elapsed_s)
    keeps_up = "late" not in summary["outcomes"] if config.realtime else summary["images_per_s"] >= FRAMES_PER_S
    score = _score_destinations(layout, compute_destinations(layout, outlets, board.get_pulses(), get_travel_mm))
    return summary | score | {"simulated_time": not config.realtime, "keeps_up": keeps_up}


def format_confusion_matrix(result: dict[str, Any]) -> str:
    """Format a table of expected outlets (rows) against actual destinations (columns)."""
    table = result["landings"]
    columns = list(dict.fromkeys([*table, _BELT_END, *(destination for row in table.values() for destination in row)]))
    width = max(map(len, [*table, "should \\ did"]))
    lines = ["should \\ did".ljust(width) + "".join(f"  {column}" for column in columns)]
    for name, row in table.items():
        lines.append(name.ljust(width) + "".join(f"  {row.get(column, '.'):>{len(column)}}" for column in columns))
    return "\n".join([*lines, f"{result['landed_pct']}% of {result['laid']} fruit landed in the right outlet"])


def _make_layout(config: DemoConfig, classes: Sequence[str], rng: np.random.Generator) -> list[GroundTruthFruit]:
    sprites = generate_date_sprites(rng)
    if config.photos:
        sources = list(load_photo_sprites(config, classes, rng).values())
        sprites = (next(sources[rng.choice(len(sources))]) for _ in count())
    span_mm = (_LEAD_IN_MM, _LEAD_IN_MM + config.seconds * config.speed_mm_s)
    return generate_layout(sprites, rng, span_mm, LANE_COUNT, LANE_WIDTH_MM, config.speed_mm_s / config.fruit_per_s)


def load_photo_sprites(
    config: DemoConfig, classes: Sequence[str], rng: np.random.Generator
) -> dict[str, Iterator[Sprite]]:
    """Return an endless sprite iterator for each variety. Photos are read on demand."""
    assert config.photos
    names = {normalize_variety_name(name): name for name in classes}
    photos: dict[str, list[Path]] = {}
    for photo in list_photos([config.photos]):
        label = photo.resolve().parent.name
        if not (variety := names.get(normalize_variety_name(label))):
            raise InputError(f"{photo}: its directory must be named for its variety. {suggest_name(label, classes)}")
        photos.setdefault(variety, []).append(photo)

    def extract_variety(variety: str) -> Iterator[Sprite]:
        for photo in (photos[variety][index] for index in rng.permutation(len(photos[variety]))):
            for sprite in extract_sprites(photo, variety, config.photo_mm_per_px):
                if sprite.compute_widths_mm().max() > LANE_WIDTH_MM:
                    raise InputError(f"{photo}: shows a fruit over {LANE_WIDTH_MM} mm long. Check --mm-per-px.")
                yield sprite

    def cycle_variety(variety: str) -> Iterator[Sprite]:
        yield from cycle(extract_variety(variety))
        raise InputError(f"{photos[variety][0].parent}: no fruit found. Use photos of fruit on a plain background.")

    return {variety: cycle_variety(variety) for variety in photos}


def compute_lane_edges_px(camera: Optics) -> tuple[int, ...]:
    assert camera.image_size_px
    center_mm = camera.project_to_plane((np.array(camera.image_size_px) - 1) / 2)
    offsets_mm = np.array([[0, (i - LANE_COUNT / 2) * LANE_WIDTH_MM] for i in range(LANE_COUNT + 1)])
    edges_px = camera.project_to_image(center_mm + offsets_mm)
    return tuple(np.rint(edges_px[:, 1].clip(0, camera.image_size_px[1])).astype(int).tolist())


def _make_resources(detector: DetectorModel, classifier: Classifier, camera: Optics, seed: int) -> LineResources:
    """Configure one outlet per variety, so that the belt end is never a correct destination."""
    if len(classifier.classes) > _MAX_OUTLET_COUNT:
        raise InputError(f"--model: has over {_MAX_OUTLET_COUNT} classes, and the demo needs an outlet for each.")
    calibration = calibrate_from_images(*render_target_photos(camera, seed))
    log.info("Calibrated from a rendered target, with an RMS error of %.2f px", calibration.rms_px)
    outlets = make_outlets(classifier.classes, LANE_COUNT, first_mm=700, spacing_mm=150)
    belt = BeltSettings(direction="right", lanes=LANE_COUNT, lane_edges_px=compute_lane_edges_px(camera))
    settings = LineSettings(belt=belt, outlets=outlets, log_interval_s=2)
    recipe = Recipe.model_validate(
        {"default_outlet": _BELT_END, "rules": [{"outlet": name, "variety": name} for name in outlets]},
        context={"classes": classifier.classes, "outlets": outlets, "metric": True},
    )
    return LineResources(settings, calibration.optics, detector, classifier, load_density_table(None), recipe)


def _process_images(
    controller: LineController, board: SimulatedBoard | SteppedBoard, images: Iterable[BgrImage]
) -> tuple[float, float, list[list[tuple[int | None, Array]]]]:
    """Return (host time of the first frame, wall-clock duration, outlines per frame).

    In simulated time, the duration covers only the processing, so that it measures this computer's speed.
    """
    start_s = (board.now_s if isinstance(board, SteppedBoard) else time.monotonic()) + 1 / FRAMES_PER_S
    elapsed_s, outlines = 0.0, []
    for index, image in enumerate(images):
        frame = Frame(index, start_s + index / FRAMES_PER_S, image)
        if isinstance(board, SteppedBoard):
            board.advance_to(frame.host_s)
            processing_start_s = time.monotonic()
            controller.process_frame(frame, frame.host_s)
            controller.wait_for_grading()
            elapsed_s += time.monotonic() - processing_start_s
        else:
            time.sleep(max(0, frame.host_s - time.monotonic()))
            controller.process_frame(frame, time.monotonic())
            elapsed_s = time.monotonic() - start_s
        outlines.append(snapshot.outlines if (snapshot := controller.client.get_snapshot()) else [])
    return start_s, elapsed_s, outlines


def _score_destinations(layout: Sequence[GroundTruthFruit], destinations: Sequence[str | None]) -> dict[str, Any]:
    table: dict[str, Counter[str]] = {name: Counter() for name in sorted({fruit.sprite.variety for fruit in layout})}
    for fruit, destination in zip(layout, destinations, strict=True):
        table[fruit.sprite.variety][destination or _BELT_END] += 1
    correct_count = sum(row[name] for name, row in table.items())
    return {"laid": len(layout), "landed_pct": round(100 * correct_count / len(layout), 2), "landings": table}
