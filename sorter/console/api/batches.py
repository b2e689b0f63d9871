"""Batches and their reports."""

import tempfile
from pathlib import Path
from typing import Annotated, Literal

from fastapi import APIRouter, Body, Response
from fastapi import Path as PathParameter

from sorter.console.api_error import ApiError
from sorter.console.context import ContextDependency
from sorter.records.database import open_for_reading
from sorter.records.report import ReportData, build_batch_report, query_batches
from sorter.records.report_formats import save_report
from sorter.runtime.controller import validate_batch_name

router = APIRouter()

_MAX_LISTED_BATCHES = 200
_REPORT_CONTENT_SECURITY_POLICY = "default-src 'none'; style-src 'unsafe-inline'; frame-ancestors 'none'"

_BatchId = Annotated[int, PathParameter(alias="number")]
_ReportFormat = Annotated[Literal["html", "csv"], PathParameter(alias="form")]


@router.get("/batches")
def list_batches(context: ContextDependency) -> list[ReportData]:
    """Newest first. Fruit that pass between named batches belong to unnamed batches."""
    context.store.flush()
    with open_for_reading(context.store.path) as database:
        batches = [batch for batch in query_batches(database) if batch["name"] or batch["fruit"]]
    return batches[::-1][:_MAX_LISTED_BATCHES]


@router.post("/batches", status_code=204)
def start_batch(
    context: ContextDependency,
    name: Annotated[str, Body()],
    recipe: Annotated[str | None, Body()] = None,
    variety: Annotated[str | None, Body()] = None,
) -> None:
    """End the open batch and start a new one."""
    if not name.strip():
        raise ApiError("refused.unnamed")
    name = validate_batch_name(name)  # An invalid name or variety must not change the recipe.
    variety = context.line.resources.resolve_batch_variety(variety)
    with context.write_lock:
        if recipe is not None:
            context.recipes.activate_recipe(context.recipes.get_path(recipe))
        context.line.start_batch(name, variety)


@router.post("/batches/stop", status_code=204)
def stop_batch(context: ContextDependency) -> None:
    """End the open batch. Sorting continues."""
    context.line.start_batch("")


@router.get("/batches/{number}")
def get_report(context: ContextDependency, batch_id: _BatchId) -> ReportData:
    """The same data as `sorter report --json`."""
    with open_for_reading(context.store.path) as database:
        if all(batch["id"] != batch_id for batch in query_batches(database)):
            raise ApiError("refused.gone", 404)
        return build_batch_report(database, batch_id)


@router.get("/batches/{number}/report.{form}")
def download_report(context: ContextDependency, batch_id: _BatchId, file_format: _ReportFormat) -> Response:
    """The same file as `sorter report` writes. Its name contains no user input."""
    headers = {
        "Content-Disposition": f'inline; filename="batch-{batch_id}.{file_format}"',
        "Content-Security-Policy": _REPORT_CONTENT_SECURITY_POLICY,
    }
    body = context.worker_process.run_job(_render_report, get_report(context, batch_id), file_format)
    return Response(body, headers=headers, media_type=f"text/{file_format}")


def _render_report(report: ReportData, file_format: str) -> bytes:
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory) / f"report.{file_format}"
        save_report(report, path if file_format == "html" else None, path if file_format == "csv" else None)
        return path.read_bytes()
