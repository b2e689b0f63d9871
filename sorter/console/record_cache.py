"""Retains the records that an operator may inspect or label for longer than the line does, and captures samples."""

import logging
import threading
from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass

from sorter.console.api_error import ApiError
from sorter.console.sample_store import SampleStore
from sorter.errors import InputError
from sorter.fruit import Outcome
from sorter.records.outcome_tracker import FruitRecord
from sorter.runtime.client import LineClient
from sorter.workers import LoopWorker, WorkerRole

log = logging.getLogger(__name__)

MAX_CAPTURE_SAMPLES = 200  # Without a limit, a capture left running would include the next variety.
_POLL_INTERVAL_S = 0.5
_MAX_RECORDS_PER_KIND = 120
_MAX_PINNED_RECORDS = 360


@dataclass
class SampleCapture:
    class_name: str
    after_fruit_id: int
    sample_count: int = 0


class RecordCache:
    """Its worker polls the line's recent records, so the line has no dependency on it."""

    def __init__(self, line: LineClient, samples: SampleStore) -> None:
        self.sample_capture: SampleCapture | None = None
        self._line, self._samples = line, samples
        self._by_kind = {kind: deque[FruitRecord](maxlen=_MAX_RECORDS_PER_KIND) for kind in ("unsure", "unsorted")}
        self._pinned_records: dict[int, FruitRecord] = {}
        self._labeled_ids: deque[int] = deque(maxlen=_MAX_PINNED_RECORDS + _MAX_RECORDS_PER_KIND)
        self._lock, self._stop_event = threading.Lock(), threading.Event()
        self._worker = LoopWorker(WorkerRole.RECORD_CACHE, self._poll_records)
        line.supervise(self._worker)
        self._worker.thread.start()

    def list_records(self, kind: str, outlet: str | None, max_count: int) -> list[FruitRecord]:
        """Return the newest records first, and pin them so that `get_record` finds them later."""
        with self._lock:
            records = self._line.get_recent_records() if kind == "all" else list(self._by_kind[kind])
            if kind == "unsure":
                records = [record for record in records if record.fruit.id not in self._labeled_ids]
            records = [record for record in reversed(records) if outlet in (None, record.decision.outlet)][:max_count]
            self._pin_records(records)
        return records

    def get_record(self, fruit_id: int) -> FruitRecord:
        with self._lock:
            snapshot = self._line.get_snapshot()
            record = (snapshot.records.get(fruit_id) if snapshot else None) or self._pinned_records.get(fruit_id)
            if not record:
                raise ApiError("refused.gone", 404)
            self._pin_records([record])
        return record

    def label_fruit(self, fruit_ids: Iterable[int], raw_name: str) -> None:
        """Save the fruit as samples of the class `raw_name`."""
        class_name = self._samples.resolve_class_name(raw_name, self._line.resources.classifier.classes)
        for record in [self.get_record(fruit_id) for fruit_id in fruit_ids]:
            self._samples.add_sample(class_name, record)
            with self._lock:
                self._labeled_ids.append(record.fruit.id)

    def start_capture(self, raw_name: str) -> None:
        class_name = self._samples.resolve_class_name(raw_name, self._line.resources.classifier.classes)
        last_fruit_id = max((record.fruit.id for record in self._line.get_recent_records()), default=0)
        self.sample_capture = SampleCapture(class_name, last_fruit_id)

    def close(self) -> None:
        self._stop_event.set()
        self._worker.thread.join()

    def _pin_records(self, records: Iterable[FruitRecord]) -> None:
        """Evict the least recently used records beyond _MAX_PINNED_RECORDS."""
        for record in records:
            self._pinned_records.pop(record.fruit.id, None)
            self._pinned_records[record.fruit.id] = record
        for fruit_id in list(self._pinned_records)[:-_MAX_PINNED_RECORDS]:
            del self._pinned_records[fruit_id]

    def _poll_records(self) -> None:
        processed_ids: set[int] = set()
        while not self._stop_event.wait(_POLL_INTERVAL_S):
            self._worker.report_progress()
            final_records = {record.fruit.id: record for record in self._line.get_recent_records() if record.is_final}
            for fruit_id in sorted(final_records.keys() - processed_ids):
                self._process_record(final_records[fruit_id])
            processed_ids = set(final_records)

    def _process_record(self, record: FruitRecord) -> None:
        capture, outcome = self.sample_capture, record.decision.outcome
        if capture and record.fruit.id > capture.after_fruit_id and not record.fruit.exclusion_reason:
            try:
                self._samples.add_sample(capture.class_name, record)
                capture.sample_count += 1
            except (InputError, OSError) as error:
                log.warning("The sample capture has stopped: %s", error)
                self.sample_capture = None
            if capture.sample_count >= MAX_CAPTURE_SAMPLES:
                self.sample_capture = None
        elif outcome not in (Outcome.SORTED, Outcome.PASSED):
            with self._lock:
                self._by_kind["unsorted"].append(record)
                if outcome in (Outcome.UNSURE, Outcome.UNKNOWN):
                    self._by_kind["unsure"].append(record)
