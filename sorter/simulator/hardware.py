"""A simulated camera and board for the real `sorter run`, with matching settings."""

import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from sorter.classification.metadata import get_shipped_model_path
from sorter.errors import InputError
from sorter.settings.yaml_io import dump_yaml
from sorter.simulator.board import SimulatedBoard
from sorter.simulator.diverters import compute_destinations, make_outlets
from sorter.simulator.layout import GroundTruthFruit
from sorter.simulator.looped_belt import LoopedBelt
from sorter.simulator.stream import SimulatedStream

_FRAMES_PER_S = 20
_MM_PER_PX = 0.5
_VARIETIES = ("Deglet Nour", "Tantboucht")
_LANE_COUNT = 2
_OUTLETS = make_outlets(_VARIETIES, _LANE_COUNT, first_mm=400, spacing_mm=120, pulse_ms=50)
_CONFIG_HEADER = "# Written by `sorter simulate`, which writes it again at each start.\n"


@dataclass(frozen=True)
class SimulatedHardware:
    config_path: Path
    belt: LoopedBelt
    stream: SimulatedStream
    board: SimulatedBoard

    def get_destinations(self, start_s: float, end_s: float) -> list[tuple[GroundTruthFruit, str | None]]:
        """Return (fruit, destination) for the fruit that passed the camera between `start_s` and `end_s`."""
        layout = self.belt.get_ground_truth(self.get_travel_mm(start_s), self.get_travel_mm(end_s))
        destinations = compute_destinations(layout, _OUTLETS, self.board.get_pulses(), self.get_travel_mm)
        return list(zip(layout, destinations, strict=True))

    def get_travel_mm(self, host_s: float) -> float:
        return (host_s - self.stream.start_s) * _FRAMES_PER_S * self.belt.step_mm

    def count_outcomes(self) -> tuple[int, int, int]:
        """Return the counts of the last 600 s: (in the correct outlet, in a wrong outlet, at the belt end)."""
        now_s = time.monotonic()
        destinations = self.get_destinations(max(self.stream.start_s, now_s - 600), now_s)
        counts = Counter(destination and destination == fruit.sprite.variety for fruit, destination in destinations)
        return counts[True], counts[False], counts[None]


@contextmanager
def simulate_hardware(directory: Path) -> Iterator[SimulatedHardware]:
    """Two lanes of two synthetic varieties at 400 mm/s, with an outlet named for each variety."""
    config_path, recipe_path = directory / "line.yaml", directory / "recipe.yaml"
    if config_path.exists() and not config_path.read_bytes().startswith(_CONFIG_HEADER.encode()):
        raise InputError(f"{config_path}: exists already. Specify an empty directory.")
    belt = LoopedBelt(_VARIETIES, _LANE_COUNT, pitch_mm=110, mm_per_px=_MM_PER_PX, frame_count=72)
    with SimulatedStream(belt.images, _FRAMES_PER_S) as stream, SimulatedBoard() as board:
        settings = {
            "camera": {"source": stream.url},
            "belt": {"direction": "right", "lanes": _LANE_COUNT},
            "mm_per_px": _MM_PER_PX,
            "model": str(get_shipped_model_path("drawn")),
            "recipe": recipe_path.name,
            "board": {"port": board.port},
            "outlets": {name: _OUTLETS[name].model_dump(mode="json", exclude_defaults=True) for name in _OUTLETS},
        }
        rules = {"default_outlet": "belt end", "rules": [{"outlet": name, "variety": name} for name in _OUTLETS]}
        directory.mkdir(parents=True, exist_ok=True)
        config_path.write_text(_CONFIG_HEADER + dump_yaml(settings), encoding="utf-8")
        if not recipe_path.exists():
            recipe_path.write_text(dump_yaml(rules), encoding="utf-8")
        yield SimulatedHardware(config_path, belt, stream, board)
