"""Sends each decision, and later its outcome, to the database, the statistics and the caller."""

from collections.abc import Callable, Iterable

from sorter.alarms import Alarm, AlarmCode
from sorter.fruit import Outcome
from sorter.records.outcome_tracker import FruitRecord, OutcomeTracker
from sorter.records.store import RecordStore
from sorter.runtime.rate_increase import RateIncreaseDetector
from sorter.runtime.throughput_monitor import ThroughputMonitor
from sorter.settings.service import RejectSettings

_RECENT_RECORD_COUNT = 512


class RecordDispatcher:
    def __init__(
        self,
        settings: RejectSettings,
        throughput: ThroughputMonitor,
        store: RecordStore | None,
        on_record: Callable[[FruitRecord], None],
        start_s: float,
    ) -> None:
        self.recent_records: dict[int, FruitRecord] = {}
        self._settings, self._throughput, self._store = settings, throughput, store
        self._on_record, self._start_s = on_record, start_s
        self._outcome_tracker = OutcomeTracker()
        self.reset_rate_detectors()

    @property
    def alarm(self) -> Alarm | None:
        if self._uncertain_rate.has_increased:
            return Alarm(AlarmCode.UNCERTAIN_RATE, "Many more fruit are unsure than before.")
        if self._reject_rate.has_increased:
            return Alarm(AlarmCode.REJECT_RATE, "Many more fruit are rejected than before.")
        return None

    def reset_rate_detectors(self) -> None:
        """A new batch or recipe has its own baseline rates."""
        self._uncertain_rate = RateIncreaseDetector(self._settings.rise_pct)
        self._reject_rate = RateIncreaseDetector(self._settings.rise_pct)

    def dispatch_records(self, new_records: list[FruitRecord], reports: Iterable[tuple[int, Outcome]]) -> None:
        for record in new_records:
            self.recent_records[record.fruit.id] = record
            self.recent_records.pop(record.fruit.id - _RECENT_RECORD_COUNT, None)
            if self._store:
                self._store.add_record(record, self._start_s)
        for record in self._outcome_tracker.apply_reports(new_records, reports):
            if record.fruit.id in self.recent_records:
                self.recent_records[record.fruit.id] = record
            self._throughput.add_record(record)
            if self._store:
                self._store.update_outcome(record)
            outlet, outcome = record.decision.outlet, record.decision.outcome
            if outcome is not Outcome.FAULT:  # A fault has its own alarm.
                self._uncertain_rate.add_sample(outcome in (Outcome.UNSURE, Outcome.UNKNOWN))
                self._reject_rate.add_sample(outcome is not Outcome.SORTED or outlet in self._settings.outlets)
        for record in self._outcome_tracker.pop_final_records():
            self._on_record(record)
