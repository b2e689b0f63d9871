"""Commissioning: the camera, the region and lanes, calibration, and valve tests."""

import tempfile
from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path
from typing import Annotated, Any

from fastapi import APIRouter, Body, Response
from pydantic import Field

from sorter.calibration.target import CalibrationTarget
from sorter.console.api_error import ApiError
from sorter.console.context import ContextDependency
from sorter.console.request_model import RequestModel
from sorter.settings.belt import Region

router = APIRouter()

_LengthMm = Annotated[float, Field(ge=1, le=10_000)]


class RegionRequest(RequestModel):
    roi: Region
    lane_edges_px: list[int]


class CalibrationRequest(RequestModel):
    target: str | None = None
    printed_mm: tuple[_LengthMm, _LengthMm] | None = None
    thickness_mm: float = Field(default=0, ge=0, le=100)


@router.get("/camera")
async def get_image_quality(context: ContextDependency) -> Response:
    """The sharpness and exposure of the latest frame."""
    return await context.live_responses.camera.get_response()


@router.put("/region", status_code=204)
def set_region(context: ContextDependency, request: RegionRequest) -> None:
    """Requires a paused line. The lane count and the counting line cannot change, since the valves depend on them."""
    context.require_paused()
    belt, edges_px = context.line.resources.settings.belt, request.lane_edges_px
    cross_axis, travel_axis = (0, 1) if belt.direction in ("up", "down") else (1, 0)
    start_px, end_px = _get_bounds(request.roi, cross_axis)
    is_increasing = all(lower < upper for lower, upper in pairwise([start_px - 1, *edges_px, end_px + 1]))
    if len(edges_px) != belt.lanes + 1 or not is_increasing:
        raise ApiError("refused.lanes")
    if context.line.resources.settings.outlets and (snapshot := context.line.get_snapshot()):
        current_roi = belt.roi or (0, 0, *snapshot.frame.bgr_image.shape[1::-1])
        if sum(_get_bounds(request.roi, travel_axis)) != sum(_get_bounds(current_roi, travel_axis)):
            raise ApiError("refused.counting_line")
    # A single lane needs no edges: it spans the region, whatever the belt's direction.
    changes = {"belt.roi": list(request.roi), "belt.lane_edges_px": edges_px if belt.lanes > 1 else None}
    with context.write_lock, context.settings_file.update_settings(changes) as settings:
        context.line.update_geometry(settings)


@router.get("/target.pdf")
def download_target(context: ContextDependency) -> Response:
    """The default calibration target on A4, as `sorter target` writes it."""
    return Response(context.worker_process.run_job(_render_target_pdf), media_type="application/pdf")


@router.get("/calibration")
async def get_calibration_progress(context: ContextDependency) -> dict[str, Any]:
    return context.calibration.progress


@router.post("/calibration", status_code=204)
def start_calibration(context: ContextDependency, request: CalibrationRequest) -> None:
    """Requires a paused line, with the target lying on the stopped belt."""
    context.require_paused()
    target = CalibrationTarget.from_spec(request.target).with_printed_size(request.printed_mm, request.thickness_mm)
    with context.write_lock:
        context.calibration.start_capture(target)


@router.post("/calibration/finish", status_code=204)
def finish_calibration(context: ContextDependency) -> None:
    context.calibration.finish_capture()


@router.post("/calibration/apply", status_code=204)
def apply_calibration(context: ContextDependency) -> None:
    context.require_paused()
    with context.write_lock:
        context.calibration.apply_result()


@router.delete("/calibration", status_code=204)
def cancel_calibration(context: ContextDependency) -> None:
    with context.write_lock:
        context.calibration.cancel()


@router.post("/valve-test", status_code=204)
def test_valve(context: ContextDependency, outlet: Annotated[str, Body()], lane: Annotated[int, Body(ge=1)]) -> None:
    """Requires a paused line. Fires one pulse of the outlet's `pulse_ms`, and responds when the driver confirms it."""
    settings = context.line.resources.settings
    if not settings.driver_settings or outlet not in settings.outlets or lane > settings.belt.lanes:
        raise ApiError("refused.valve", 404)
    context.require_paused()
    outlet_settings = settings.outlets[outlet]
    context.line.fire_test_pulse(outlet_settings.channels[lane - 1], outlet_settings.pulse_ms / 1000)


def _get_bounds(roi: Sequence[int], axis: int) -> tuple[int, int]:
    return roi[axis], roi[axis] + roi[axis + 2]


def _render_target_pdf() -> bytes:
    from sorter.calibration.target_pdf import write_target_pdf  # ReportLab is slow to import.

    with tempfile.TemporaryDirectory() as directory:
        write_target_pdf(CalibrationTarget.from_spec(), "A4", path := Path(directory) / "target.pdf")
        return path.read_bytes()
