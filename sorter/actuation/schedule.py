"""The pending commands, and the board's slots that hold the earliest of them. It does no I/O.

Every request is idempotent, and the board answers it with the state of its slot. One rule therefore covers any lost
frame: repeat the request until the expected report arrives.
"""

import math
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from operator import attrgetter

from sorter.actuation import wire
from sorter.actuation.pulse_planner import PLANNING_HORIZON_S, Command, FireTime, OutcomeCallback, PulsePlanner
from sorter.actuation.session import Session
from sorter.actuation.wire import PulseState, TimeBase, compute_wrapped_difference, wrap_counter
from sorter.fruit import Outcome

RETRY_INTERVAL_S = 0.04  # Longer than a round trip through an adapter that buffers replies for 16 ms.
REQUEST_LATENCY_S = 0.006  # For a request to reach the board's queue, behind a few others.
RESCHEDULE_THRESHOLD_TICKS = 0.0001 * wire.TICKS_PER_S
RESCHEDULE_THRESHOLD_COUNTS = 0.75
CANCEL_HORIZON_S = PLANNING_HORIZON_S + 0.1  # Hysteresis, so that a pulse at the horizon is not cancelled repeatedly.

_BY_START_TIME = attrgetter("start_s")
_OUTCOMES: dict[int, Outcome] = {PulseState.FIRED: Outcome.SORTED, PulseState.LATE: Outcome.LATE}


@dataclass(eq=False)
class _Slot:
    command: Command
    request: wire.Pulse | wire.Cancel
    start_s: float
    cancel_outcome: Outcome | None = None
    """Reported when the board confirms a cancellation. With None, the command becomes pending again."""
    sent_s: float = -math.inf
    is_confirmed: bool = False

    def is_request_due(self, now_s: float) -> bool:
        is_report_overdue = now_s > self.start_s + self.command.pulse_s + RETRY_INTERVAL_S
        return now_s - self.sent_s > RETRY_INTERVAL_S and (is_report_overdue or not self.is_confirmed)

    def cancel_pulse(self, outcome: Outcome | None) -> None:
        self.cancel_outcome = outcome
        if isinstance(pulse := self.request, wire.Pulse):
            self.request = wire.Cancel(pulse.session, pulse.slot, pulse.generation)
            self.sent_s, self.is_confirmed = -math.inf, False


class Schedule:
    def __init__(self, session: Session, planner: PulsePlanner, on_outcome: OutcomeCallback) -> None:
        self._session, self._planner, self._on_outcome = session, planner, on_outcome
        self._pending: list[Command] = []
        self._slots: dict[int, _Slot] = {}
        self._free_indices = deque(range(session.identity.slots))
        self._generations = [0] * session.identity.slots

    def add_command(self, command: Command) -> None:
        self._pending.append(command)

    def cancel_pending(self) -> None:
        """End every command as FAULT, unless the board reports that it has fired."""
        commands, self._pending = self._pending, []
        for slot in self._slots.values():
            slot.cancel_pulse(Outcome.FAULT)
        for command in commands:
            self._on_outcome(command, Outcome.FAULT)

    def abort_all(self) -> None:
        """End every command as FAULT at once, because no further report will arrive."""
        self._pending += [slot.command for slot in self._slots.values()]
        self._slots.clear()
        self.cancel_pending()

    def handle_report(self, report: wire.Report) -> None:
        slot = self._slots.get(report.slot)
        if slot is None or report.generation != slot.request.generation:
            return
        if report.state in (PulseState.QUEUED, PulseState.ON):
            is_current = isinstance(slot.request, wire.Pulse) and report.revision == slot.request.revision
            slot.is_confirmed |= is_current or report.state == PulseState.ON
            return
        del self._slots[report.slot]
        self._free_indices.append(report.slot)
        if report.state != PulseState.CANCELLED:
            self._on_outcome(slot.command, _OUTCOMES.get(report.state, Outcome.FAULT))
        elif slot.cancel_outcome:
            self._on_outcome(slot.command, slot.cancel_outcome)
        else:
            self._pending.append(slot.command)

    def poll_requests(self, now_s: float, max_count: int) -> list[wire.Message]:
        """Return requests, earliest first. Rescheduling has the lowest priority: it never ends on a changing belt."""
        updates = sorted(self._replan_slots(now_s), key=lambda update: update[1].host_s)
        self._assign_slots(now_s)
        due_slots = (slot for slot in self._slots.values() if slot.is_request_due(now_s))
        selected = sorted(due_slots, key=_BY_START_TIME)[:max_count]
        for slot, fire_time in updates:
            if slot not in selected and len(selected) < max_count:
                selected.append(slot)
            if slot in selected:
                self._reschedule_pulse(slot, fire_time)
        for slot in selected:
            slot.sent_s = now_s
        return [slot.request for slot in sorted(selected, key=_BY_START_TIME)]

    def _replan_slots(self, now_s: float) -> Iterator[tuple[_Slot, FireTime]]:
        """Cancel the pulses that are no longer valid, and yield those whose time has changed."""
        earliest_s = now_s + REQUEST_LATENCY_S
        for slot in self._slots.values():
            pulse = slot.request
            if isinstance(pulse, wire.Cancel) or (pulse.base == TimeBase.TICKS and slot.start_s <= earliest_s):
                continue
            plan = self._planner.plan_pulse(slot.command, now_s, CANCEL_HORIZON_S)
            if not isinstance(plan, FireTime):
                slot.cancel_pulse(plan)
            elif pulse.base == TimeBase.COUNTS and (counts := plan.encoder_counts) is not None:
                slot.start_s = plan.host_s
                error_counts = compute_wrapped_difference(pulse.at, round(counts)) + round(counts) - counts
                if plan.host_s > earliest_s and abs(error_counts) > RESCHEDULE_THRESHOLD_COUNTS:
                    yield slot, plan
            elif (fire_time := _clamp_fire_time(slot.command, plan, earliest_s)) is None:
                slot.cancel_pulse(Outcome.LATE)
            else:
                base, at = self._to_board_time(fire_time)
                if base != pulse.base or abs(compute_wrapped_difference(at, pulse.at)) > RESCHEDULE_THRESHOLD_TICKS:
                    yield slot, fire_time

    def _assign_slots(self, now_s: float) -> None:
        """Assign the free slots to the earliest commands."""
        commands, self._pending = self._pending, []
        planned: list[tuple[FireTime, Command]] = []
        for command in commands:
            plan = self._planner.plan_pulse(command, now_s)
            if isinstance(plan, FireTime):
                plan = _clamp_fire_time(command, plan, now_s + REQUEST_LATENCY_S) or Outcome.LATE
            if plan is None:
                self._pending.append(command)
            elif isinstance(plan, Outcome):
                self._on_outcome(command, plan)
            else:
                planned.append((plan, command))
        for fire_time, command in sorted(planned, key=lambda entry: entry[0].host_s):
            if not self._free_indices:
                self._pending.append(command)
                continue
            index = self._free_indices.popleft()
            generation = self._generations[index] = wrap_counter(self._generations[index] + 1, 16)
            timing = (*self._to_board_time(fire_time), self._session.to_width_ticks(command.pulse_s))
            pulse = wire.Pulse(self._session.identity.session, index, generation, 0, command.channel, *timing)
            self._slots[index] = _Slot(command, pulse, fire_time.host_s)

    def _reschedule_pulse(self, slot: _Slot, fire_time: FireTime) -> None:
        assert isinstance(slot.request, wire.Pulse)
        base, at = self._to_board_time(fire_time)
        slot.request = slot.request._replace(revision=wrap_counter(slot.request.revision + 1, 8), base=base, at=at)
        slot.start_s, slot.is_confirmed = fire_time.host_s, False

    def _to_board_time(self, fire_time: FireTime) -> tuple[TimeBase, int]:
        if fire_time.encoder_counts is None:
            return TimeBase.TICKS, wrap_counter(self._session.clock.to_board_ticks(fire_time.host_s))
        return TimeBase.COUNTS, wrap_counter(round(fire_time.encoder_counts))


def _clamp_fire_time(command: Command, fire_time: FireTime, earliest_s: float) -> FireTime | None:
    """Postpone `fire_time` to `earliest_s` if it is earlier. Return None if the pulse would then be late."""
    if fire_time.host_s >= earliest_s:
        return fire_time
    return FireTime(earliest_s) if fire_time.is_on_time(earliest_s, command.pulse_s) else None
