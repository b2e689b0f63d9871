"""The driver for Modbus RTU relay modules and PLC coils. The host times each edge, so it suits slow belts only."""

import logging
import math
import time
from dataclasses import dataclass

from pymodbus.client import ModbusSerialClient
from pymodbus.exceptions import ModbusException

from sorter.actuation.driver import POLL_INTERVAL_S, Driver
from sorter.actuation.pulse_planner import Command, FireTime, OutcomeCallback, PulsePlanner
from sorter.actuation.serial_port import open_port
from sorter.alarms import Alarm, AlarmCode
from sorter.fruit import Outcome
from sorter.settings.diverters import ModbusSettings

log = logging.getLogger(__name__)
logging.getLogger("pymodbus").setLevel(logging.CRITICAL)  # It would duplicate the alarm at every attempt.

REFRESH_INTERVAL_S = 0.2  # Detects a failed module, and resets the watchdog of a module that has one.
REPLY_TIMEOUT_S = 0.25


@dataclass(frozen=True)
class _ActivePulse:
    command: Command
    end_s: float


class CoilSchedule:
    """Computes the coils' levels. It reads no clock and does no I/O."""

    def __init__(self, settings: ModbusSettings, planner: PulsePlanner, on_outcome: OutcomeCallback) -> None:
        self.connection_alarm: Alarm | None = None
        self._channel_count, self._max_on_s = settings.channels, settings.max_on_ms / 1000
        self._planner, self._on_outcome = planner, on_outcome
        self._pending: list[Command] = []
        self._active: list[_ActivePulse] = []
        self._on_since_s: dict[int, float] = {}

    def get_alarms(self) -> list[Alarm]:
        return [self.connection_alarm] if self.connection_alarm else []

    def add_command(self, command: Command) -> None:
        self._pending.append(command)
        if self.connection_alarm:
            self.cancel_pending()

    def advance_to(self, now_s: float) -> tuple[list[bool], float]:
        """Return the coils' levels at `now_s`, and the time of their next change."""
        for pulse in [pulse for pulse in self._active if self._get_off_time_s(pulse) <= now_s]:
            self._active.remove(pulse)
            self._on_outcome(pulse.command, Outcome.SORTED if pulse.end_s <= now_s else Outcome.FAULT)
        # A coil that has reached max_on_ms must switch off before its next pulse.
        expired = {channel for channel, since_s in self._on_since_s.items() if now_s >= since_s + self._max_on_s}
        next_change_s = math.inf
        commands, self._pending = self._pending, []
        for command in commands:
            plan = self._planner.plan_pulse(command, now_s)
            if isinstance(plan, Outcome):
                self._on_outcome(command, plan)
            elif not isinstance(plan, FireTime) or plan.host_s > now_s or command.channel in expired:
                self._pending.append(command)
                next_change_s = min(next_change_s, plan.host_s if plan else math.inf)
            elif plan.is_on_time(now_s, command.pulse_s):
                self._active.append(_ActivePulse(command, plan.host_s + command.pulse_s))
            else:
                self._on_outcome(command, Outcome.LATE)
        active_channels = {pulse.command.channel for pulse in self._active}
        self._on_since_s = {channel: self._on_since_s.get(channel, now_s) for channel in active_channels}
        levels = [channel in active_channels for channel in range(self._channel_count)]
        return levels, min([next_change_s, *map(self._get_off_time_s, self._active)])

    def cancel_pending(self) -> None:
        commands, self._pending = self._pending, []
        for command in commands:
            self._on_outcome(command, Outcome.FAULT)

    def disconnect(self, alarm: Alarm) -> None:
        self._pending += [pulse.command for pulse in self._active]
        self.connection_alarm, self._active, self._on_since_s = alarm, [], {}
        self.cancel_pending()

    def _get_off_time_s(self, pulse: _ActivePulse) -> float:
        return min(pulse.end_s, self._on_since_s[pulse.command.channel] + self._max_on_s)


class ModbusDriver(Driver):
    """Every write sets all coils, so the next write corrects a lost one."""

    _link: CoilSchedule
    _settings: ModbusSettings

    def __init__(self, settings: ModbusSettings) -> None:
        super().__init__(settings, time.monotonic)
        self._link = CoilSchedule(settings, self._planner, self._finish_command)
        self._link.disconnect(Alarm(AlarmCode.BOARD_LINK, f"No Modbus module has answered on {settings.port} yet."))
        # The module switches after the whole request and the 3.5 characters of silence that end it.
        request_bytes = 9 + math.ceil(settings.channels / 8) + 3.5
        self._transit_s = request_bytes * (10 if settings.parity == "none" else 11) / settings.baud

    @property
    def channel_count(self) -> int | None:
        return self._settings.channels

    def _run_connection(self) -> None:
        settings = self._settings
        open_port(settings.port, settings.baud).close()  # pymodbus does not expose the cause of a failure.
        parity, timeout_s = settings.parity[0].upper(), self._transit_s + REPLY_TIMEOUT_S
        # No retries: a retry would switch a valve on long after its fruit has passed.
        client = ModbusSerialClient(settings.port, baudrate=settings.baud, parity=parity, timeout=timeout_s, retries=0)
        try:
            with client:
                self._switch_coils(client)
            self._disconnect("The link to the Modbus module is closed.")
        except ModbusException as error:
            self._disconnect(
                f"Writing the coils of Modbus device {settings.device} on {settings.port} failed ({error}). "
                "A valve may be left on. Check the wiring, baud, parity, device, first_coil and channels."
            )
            if self._closing.is_set():  # No caller reads the alarms after `close`.
                log.warning(self.format_alarms())

    def _switch_coils(self, client: ModbusSerialClient) -> None:
        written_levels = all_off = [False] * self._settings.channels
        self._write_coils(client, all_off)
        self._link.connection_alarm, written_s = None, self._clock()
        self._ready.set()
        try:
            while not self._closing.is_set():
                self.worker.report_progress()
                with self._lock:
                    now_s = self._clock()
                    levels, next_change_s = self._link.advance_to(now_s + self._transit_s)
                # A refresh can delay an edge, so it is postponed while one is imminent.
                refresh_interval_s = REFRESH_INTERVAL_S * (1 if next_change_s - now_s > REFRESH_INTERVAL_S else 2)
                if levels != written_levels or now_s - written_s > refresh_interval_s:
                    self._write_coils(client, levels)
                    written_levels, written_s = levels, now_s
                else:
                    self._closing.wait(min(next_change_s - self._transit_s - self._clock(), POLL_INTERVAL_S))
        finally:  # Also after a failure, in which only the reply may have been lost.
            self._write_coils(client, all_off)

    def _write_coils(self, client: ModbusSerialClient, levels: list[bool]) -> None:
        # pymodbus pads its argument in place.
        reply = client.write_coils(self._settings.first_coil, levels.copy(), device_id=self._settings.device)
        if reply.isError():
            raise ModbusException(f"error response {reply}")
