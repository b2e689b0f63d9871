"""The responses that browsers poll. Each is built on demand, and cached for all clients."""

import json
import math
import threading
import time
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from fastapi import Response
from fastapi.concurrency import run_in_threadpool

from sorter.console import serialization
from sorter.errors import InputError
from sorter.records.database import open_for_reading
from sorter.records.report import query_current_batch_totals
from sorter.runtime.client import LineClient

_GALLERY_SIZE = 10
_MAX_BINS_ABOVE_MEDIAN = 30
_MAX_CPU_FRACTION = 0.02


class CachedResponse:
    """A JSON response that expires after `ttl_s`, or later (up to 1 s) if rebuilding exceeds _MAX_CPU_FRACTION."""

    def __init__(self, build_content: Callable[[], Any], ttl_s: float) -> None:
        self._build_content, self._ttl_s = build_content, ttl_s
        self._refresh_lock = threading.Lock()
        self._expiry_s, self._body = -math.inf, b"null"

    async def get_response(self) -> Response:
        if time.monotonic() >= self._expiry_s:
            await run_in_threadpool(self._refresh_body)
        return Response(self._body, media_type="application/json")

    def _refresh_body(self) -> None:
        """If `build_content` hangs, only one caller blocks; the others get the stale body after the lock timeout."""
        if self._refresh_lock.acquire(timeout=1):
            try:
                if (start_s := time.monotonic()) >= self._expiry_s:
                    start_cpu_s = time.thread_time()
                    self._body = json.dumps(self._build_content(), separators=(",", ":")).encode()
                    backoff_s = min((time.thread_time() - start_cpu_s) / _MAX_CPU_FRACTION, 1)
                    self._expiry_s = start_s + max(self._ttl_s, backoff_s)
            finally:
                self._refresh_lock.release()


class LiveResponses:
    def __init__(self, line: LineClient, database_path: Path) -> None:
        self._line, self._database_path = line, database_path
        self.belt = CachedResponse(self._build_belt, ttl_s=0.24)
        self.counts = CachedResponse(self._build_counts, ttl_s=0.95)
        self.camera = CachedResponse(self._build_image_quality, ttl_s=0.3)

    def _build_belt(self) -> dict[str, Any] | None:
        if not (snapshot := self._line.get_snapshot()):
            return None
        image, fruit = snapshot.frame.bgr_image, []
        for fruit_id, outline_px in snapshot.outlines:
            record = None if fruit_id is None else snapshot.records.get(fruit_id)
            record_fields = serialization.serialize_record(record) if record else {}
            fruit.append({"outline_px": serialization.serialize_outline(outline_px), **record_fields})
        data_url = serialization.encode_data_url(image, max_size_px=960, jpeg_quality=70)
        return {"picture": data_url, "size_px": image.shape[1::-1], "fruit": fruit}

    def _build_counts(self) -> dict[str, Any]:
        records, batch_totals = self._line.get_recent_records(), None
        sizes = ((record.fruit.measurement.size, record.decision.outlet) for record in records)
        lengths = [(int(size.length_mm), outlet) for size, outlet in sizes if size]
        max_bin_mm = sorted(lengths)[len(lengths) // 2][0] + _MAX_BINS_ABOVE_MEDIAN if lengths else 0
        bins = Counter((min(length_mm, max_bin_mm), outlet) for length_mm, outlet in lengths)
        with suppress(InputError), open_for_reading(self._database_path) as database:  # The line raises the alarm.
            batch_totals = query_current_batch_totals(database)
        return {
            "batch": batch_totals,
            "lengths": [{"from": bin_mm, "outlet": outlet, "fruit": count} for (bin_mm, outlet), count in bins.items()],
            "last": [serialization.serialize_gallery_item(record) for record in reversed(records[-_GALLERY_SIZE:])],
        }

    def _build_image_quality(self) -> dict[str, Any] | None:
        snapshot, roi = self._line.get_snapshot(), self._line.resources.settings.belt.roi
        return serialization.measure_image_quality(snapshot.frame.bgr_image, roi) if snapshot else None
