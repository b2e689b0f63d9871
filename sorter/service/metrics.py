"""/metrics for Prometheus, and /health for other monitors."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

from fastapi import FastAPI, Response
from fastapi.responses import JSONResponse
from prometheus_client import CollectorRegistry, ProcessCollector, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, InfoMetricFamily, Metric
from prometheus_client.registry import Collector

from sorter.alarms import AlarmCode
from sorter.runtime.client import LineClient
from sorter.runtime.status import LineState
from sorter.service.http_server import serve_http
from sorter.settings.service import MetricsSettings
from sorter.workers import WorkerRole

log = logging.getLogger(__name__)


class _LineCollector(Collector):
    def __init__(self, line: LineClient) -> None:
        self._line = line

    def collect(self) -> Iterator[Metric]:
        status, stall_duration_s = self._line.get_status(), self._line.line_worker.stall_duration_s
        totals, values, active_codes = status.totals, status.to_dict(), {alarm.code for alarm in status.alarms}
        labels = {name: values[name] for name in ("batch", "recipe", "model", "calibration")}
        yield InfoMetricFamily("sorter", "The active batch and configuration.", labels)
        yield CounterMetricFamily("sorter_frames", "Frames received.", totals["frames"])
        yield CounterMetricFamily("sorter_dropped_frames", "Frames dropped by overload.", totals["dropped_frames"])
        yield GaugeMetricFamily("sorter_stalled_seconds", "Since the line thread's last iteration.", stall_duration_s)
        yield GaugeMetricFamily("sorter_kilograms_per_hour", "Estimated, over five seconds.", status.rates.kg_per_h)
        if status.speed_mm_s is not None:
            yield GaugeMetricFamily("sorter_belt_meters_per_second", "The belt's speed.", status.speed_mm_s / 1000)
        if (p99_ms := totals["latency_p99_ms"]) is not None:
            yield GaugeMetricFamily("sorter_latency_p99_seconds", "Exposure to decision.", p99_ms / 1000)
        state_flags = {state.value: state is status.state for state in LineState}
        alarm_flags = {code.key: code in active_codes for code in AlarmCode}
        for family_type, name, label, description, samples in (
            (CounterMetricFamily, "sorter_fruit", "outcome", "Fruit by outcome.", totals["outcomes"]),
            (CounterMetricFamily, "sorter_outlet_fruit", "outlet", "Fruit by outlet.", totals["outlets"]),
            (GaugeMetricFamily, "sorter_state", "state", "1 for the current state.", state_flags),
            (GaugeMetricFamily, "sorter_alarm", "cause", "1 while the alarm is active.", alarm_flags),
        ):
            family = family_type(name, description, labels=[label])
            for label_value, value in samples.items():
                family.add_metric([label_value], float(value))
            yield family


@contextmanager
def serve_metrics(settings: MetricsSettings, line: LineClient) -> Iterator[str]:
    registry = CollectorRegistry()
    registry.register(_LineCollector(line))
    ProcessCollector(registry=registry)
    app = FastAPI(openapi_url=None)

    @app.get("/metrics")
    async def get_metrics() -> Response:
        return Response(generate_latest(registry), media_type="text/plain; version=0.0.4")

    @app.get("/health")
    async def get_health() -> Response:
        status, stall_duration_s = line.get_status(), round(line.line_worker.stall_duration_s, 1)
        has_failed_worker = any(alarm.code is AlarmCode.WORKER for alarm in status.alarms)  # While paused too.
        is_healthy = status.state not in (LineState.FAULT, LineState.WAITING) and not has_failed_worker
        body = {"healthy": is_healthy, "stalled_s": stall_duration_s, **status.to_dict()}
        return JSONResponse(body, 200 if is_healthy else 503)

    with serve_http(app, WorkerRole.METRICS, settings.host, settings.port, line) as url:
        log.info("Metrics and health are on %s", url)
        yield url
