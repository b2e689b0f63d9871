"""The active alarms, and the state that follows from them. It reads no clock."""

import logging
import math
from collections.abc import Iterable

from sorter.actuation.driver import Driver
from sorter.alarms import Alarm, AlarmCode
from sorter.records.frame_recorder import FrameRecorder
from sorter.records.store import RecordStore
from sorter.runtime.frame_monitor import STARTUP_TIMEOUT_S
from sorter.runtime.status import LineMode, LineState

log = logging.getLogger(__name__)

_WARNINGS_WITH_CLIP = {AlarmCode.ILLUMINATION, AlarmCode.OVERLOAD, AlarmCode.UNCERTAIN_RATE, AlarmCode.REJECT_RATE}


class HealthMonitor:
    """It logs and records the start and the end of each alarm, and saves the frames before a fault."""

    def __init__(self, store: RecordStore | None, recorder: FrameRecorder | None, start_s: float) -> None:
        self.active_alarms: tuple[Alarm, ...] = ()
        self._store, self._recorder = store, recorder
        self._driver_deadline_s = start_s + STARTUP_TIMEOUT_S
        self._has_sorted = False

    def get_driver_alarms(self, driver: Driver, now_s: float) -> list[Alarm]:
        """None until the driver has first been ready, or STARTUP_TIMEOUT_S has passed."""
        if driver.wait_until_ready(0):
            self._driver_deadline_s = -math.inf
        return driver.get_alarms() if now_s >= self._driver_deadline_s else []

    def update_alarms(self, alarms: Iterable[Alarm | None], now_s: float) -> None:
        """`alarms` are all that are active now."""
        alarm_by_code = {alarm.code: alarm for alarm in alarms if alarm}
        for alarm in self.active_alarms:
            if alarm.code not in alarm_by_code:
                log.info("The %s alarm has ended.", alarm.code.key)
                self._add_event("healed", alarm)
        for alarm in alarm_by_code.values():
            if alarm not in self.active_alarms:
                log.warning("%s", alarm.message)
                self._add_event("alarm", alarm)
                if self._recorder and (alarm.is_fault or alarm.code in _WARNINGS_WITH_CLIP):
                    self._recorder.save_alarm_clip(alarm.code.key, alarm.message, now_s)
        self.active_alarms = tuple(alarm_by_code[code] for code in AlarmCode if code in alarm_by_code)

    def update_state(self, mode: LineMode, is_ready: bool) -> LineState:
        """`is_ready` is whether a frame has arrived and the driver can fire."""
        if mode is not LineMode.SORTING:
            return LineState(mode.value)
        if any(alarm.is_fault for alarm in self.active_alarms):
            return LineState.FAULT if self._has_sorted else LineState.WAITING
        self._has_sorted |= is_ready
        return LineState.SORTING if is_ready else LineState.WAITING

    def _add_event(self, kind: str, alarm: Alarm) -> None:
        if self._store:
            self._store.add_event(kind, f"{alarm.code.key}: {alarm.message}")
