"""The line's current state. Clients poll it and the server pushes nothing, so a stalled client causes no backlog."""

from typing import Annotated

from fastapi import APIRouter, Body, Response
from fastapi.responses import JSONResponse

from sorter.console.api_error import ApiError
from sorter.console.context import ContextDependency
from sorter.console.serialization import serialize_measures
from sorter.measures import BLEMISH_MEASURES
from sorter.runtime.status import LineMode

router = APIRouter()


@router.get("/status")
async def get_status(context: ContextDependency) -> Response:
    """The state, the alarms, the rates and the configuration."""
    status, resources, capture = context.line.get_status(), context.line.resources, context.record_cache.sample_capture
    console_fields = {
        "faults": [alarm.code.key for alarm in status.alarms if alarm.is_fault],
        "recipe_name": context.recipes.active_path.stem,
        "batch_variety": resources.batch_variety,
        "outlets": {name: outlet.channels for name, outlet in resources.settings.outlets.items()},
        "default_outlet": resources.recipe.default_outlet,
        "classes": resources.classifier.classes,
        "traits": {trait: classifier.classes for trait, classifier in resources.trait_classifiers.items()},
        "measures": serialize_measures(),
        "unavailable_measures": [] if resources.classifier.has_skin_model else list(BLEMISH_MEASURES),
        "metric": resources.optics.has_scale,
        "belt": resources.settings.belt.model_dump(),
        "tray": capture and {"name": capture.class_name, "fruit": capture.sample_count},
        "feed": context.feed and {"choices": context.feed.choices, "chosen": context.feed.selection},
    }
    return JSONResponse(status.to_dict() | console_fields)


@router.get("/belt")
async def get_belt(context: ContextDependency) -> Response:
    """The latest frame, with each fruit's outline and label."""
    return await context.live_responses.belt.get_response()


@router.get("/counts")
async def get_counts(context: ContextDependency) -> Response:
    """The open batch's totals, and the lengths and thumbnails of recent fruit."""
    return await context.live_responses.counts.get_response()


@router.put("/mode", status_code=204)
def set_mode(context: ContextDependency, mode: Annotated[LineMode, Body(embed=True)]) -> None:
    context.line.set_mode(mode)


@router.put("/feed", status_code=204)
def set_feed(context: ContextDependency, selection: Annotated[str, Body(alias="chosen", embed=True)]) -> None:
    """Select what a simulated line puts on its belt."""
    if not context.feed or selection not in context.feed.choices:
        raise ApiError("refused.gone", 404)
    context.feed.selection = selection
