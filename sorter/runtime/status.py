"""The immutable snapshots that the line thread publishes."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from enum import Enum
from typing import Any

from sorter.alarms import Alarm
from sorter.detection.ellipse import Ellipse
from sorter.frame import Array, Frame
from sorter.records.outcome_tracker import ConfigurationVersion, FruitRecord
from sorter.runtime.throughput_monitor import ThroughputRates


class LineMode(Enum):
    """What the operator requested."""

    SORTING = "sorting"
    PAUSED = "paused"
    CLEANING = "cleaning"


class LineState(Enum):
    """The mode, unless a fault prevents sorting."""

    SORTING = "sorting"
    PAUSED = "paused"
    CLEANING = "cleaning"
    WAITING = "waiting"  # For the camera or the board, before the line has first sorted.
    FAULT = "fault"


@dataclass(frozen=True)
class LineStatus:
    state: LineState
    alarms: tuple[Alarm, ...]
    batch_name: str
    configuration: ConfigurationVersion
    rates: ThroughputRates
    speed_mm_s: float | None
    totals: Mapping[str, Any]
    """Since the start, with the keys that `--json` prints."""

    @property
    def message(self) -> str:
        default_details = ["For the camera and the board."] if self.state is LineState.WAITING else []
        details = [alarm.message for alarm in self.alarms] or default_details
        return " ".join([f"{self.state.value.capitalize()}.", *details])

    def to_dict(self) -> dict[str, Any]:
        return {
            "state": self.state.value,
            "alarms": [{"cause": alarm.code.key, "text": alarm.message} for alarm in self.alarms],
            "batch": self.batch_name,
            "recipe": self.configuration.recipe_id,
            "model": self.configuration.model_id,
            "calibration": self.configuration.calibration_id,
            **{name: round(rate, 1) for name, rate in asdict(self.rates).items()},
            "speed_mm_s": None if self.speed_mm_s is None else round(self.speed_mm_s, 1),
            "totals": self.totals,
        }


@dataclass(frozen=True)
class LiveSnapshot:
    frame: Frame
    ellipses: Sequence[tuple[int | None, Ellipse]]
    """The objects in `frame`, each with its fruit id once it has one."""
    records: Mapping[int, FruitRecord]
    """The recent fruit by id, oldest first."""

    @property
    def outlines(self) -> list[tuple[int | None, Array]]:
        return [(fruit_id, ellipse.sample_points()) for fruit_id, ellipse in self.ellipses]
