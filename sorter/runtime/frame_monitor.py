"""Validates frames, and detects gaps between them. It reads no clock."""

import math
from collections.abc import Iterator

from sorter.alarms import Alarm, AlarmCode
from sorter.capture.image_validator import ImageFault, ImageValidator
from sorter.capture.recording import FrameAction
from sorter.frame import Frame
from sorter.runtime.throughput_monitor import ThroughputMonitor
from sorter.settings.belt import Region

FRAME_TIMEOUT_S = 0.4  # Without a valid frame for this long, the belt's position is unknown.
STARTUP_TIMEOUT_S = 5  # For the camera and the board to answer, before their absence is an alarm.
_CANCELLATION_S = 0.1  # After a gap, for the driver to cancel the commands that were timed before it.
_OVERLOAD_ALARM_DURATION_S = 2


class FrameMonitor:
    def __init__(self, region: Region | None, throughput: ThroughputMonitor, start_s: float) -> None:
        self.image_fault: ImageFault | None = None
        """That of the latest frame."""
        self._validator, self._throughput, self._start_s = ImageValidator(region), throughput, start_s
        self._region = region
        self._last_frame_s = self._last_valid_s = self._last_gap_s = self._last_drop_s = -math.inf
        self._next_index = self._last_valid_host_s = math.inf

    @property
    def image_fault_duration_s(self) -> float:
        return self._last_frame_s - max(self._last_valid_s, self._start_s)

    def reset(self, region: Region | None) -> None:
        """Discard the belt's reference color, which cleaning may have changed."""
        if region != self._region:
            self._region, self._validator = region, ImageValidator(region)
        self._validator.reset()

    def check_frame(
        self, frame: Frame | None, now_s: float, recorded_action: FrameAction | None, has_tracks: bool
    ) -> FrameAction:
        """Return `recorded_action` if there is one. Otherwise SKIP an invalid frame, and RESET after a gap."""
        if recorded_action:
            self._last_frame_s = self._last_valid_s = now_s
            return recorded_action
        if not frame:
            return FrameAction.SKIP
        if frame.index > self._next_index:
            self._throughput.add_dropped_frames(int(frame.index - self._next_index))
            self._last_drop_s = now_s
        self._next_index, self._last_frame_s = frame.index + 1, now_s
        self.image_fault = self._validator.detect_fault(frame)
        if self.image_fault:
            return FrameAction.SKIP
        is_gap = frame.host_s - self._last_valid_host_s > FRAME_TIMEOUT_S
        self._last_valid_s, self._last_valid_host_s = now_s, frame.host_s
        if is_gap:
            self._last_gap_s = now_s
        # Without tracks nothing can be mismatched, and a reset would only discard the illumination reference.
        return FrameAction.RESET if is_gap and has_tracks else FrameAction.PROCESS

    def is_belt_position_known(self, now_s: float) -> bool:
        return now_s - self._last_valid_s <= FRAME_TIMEOUT_S and now_s - self._last_gap_s > _CANCELLATION_S

    def find_alarms(self, now_s: float, camera_alarm: Alarm | None, is_sorting: bool) -> Iterator[Alarm | None]:
        if now_s - self._last_drop_s < _OVERLOAD_ALARM_DURATION_S:
            yield Alarm(AlarmCode.OVERLOAD, "Frames are being dropped: the computer cannot keep up.")
        if now_s - self._last_frame_s > FRAME_TIMEOUT_S:
            is_overdue = self._last_frame_s > -math.inf or now_s - self._start_s > STARTUP_TIMEOUT_S
            yield camera_alarm or (Alarm(AlarmCode.CAMERA, "The camera sends no frames.") if is_overdue else None)
        elif is_sorting:  # Cleaning covers the lens and wets the belt.
            yield self._validator.drift_alarm
            if self.image_fault and now_s - self._last_valid_s > FRAME_TIMEOUT_S:
                yield self.image_fault.alarm
