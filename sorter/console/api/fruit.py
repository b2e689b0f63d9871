"""Recent fruit, and the details of each one's decision."""

from typing import Annotated, Any, Literal

from fastapi import APIRouter, Path, Query

from sorter.console.context import ContextDependency
from sorter.console.recipe_repository import serialize_recipe
from sorter.console.serialization import encode_thumbnail, serialize_gallery_item, serialize_record
from sorter.fruit import Prediction
from sorter.measures import compute_measures

router = APIRouter()


@router.get("/fruit")
def list_fruit(
    context: ContextDependency,
    kind: Literal["all", "unsorted", "unsure"] = "all",
    outlet: str | None = None,
    max_count: Annotated[int, Query(alias="most", ge=1, le=120)] = 40,
) -> list[dict[str, Any]]:
    """Newest first."""
    return [serialize_gallery_item(record) for record in context.record_cache.list_records(kind, outlet, max_count)]


@router.get("/fruit/{number}")
def get_fruit_details(context: ContextDependency, fruit_id: Annotated[int, Path(alias="number")]) -> dict[str, Any]:
    """`recipe` is the one that was applied, `rule` counts from 1, and `board` is the driver's report.

    The image and its outlines are those of the most blemished view.
    """
    record = context.record_cache.get_record(fruit_id)
    attributes, command = record.attributes, record.decision.command
    measurement = (attributes.blemish_view if attributes else None) or record.fruit.measurement
    blemish = attributes.prediction.blemish if attributes else None
    predictions = {"variety": attributes.prediction, **attributes.traits} if attributes else {}
    return serialize_record(record) | {
        **encode_thumbnail(measurement.patch, max_size_px=480, jpeg_quality=92),
        "size_px": measurement.patch.shape[1::-1],
        "outline_px": measurement.outline_px.astype(float).round(1).tolist(),
        "blemishes_px": [outline.astype(float).round(1).tolist() for outline in blemish.outlines_px] if blemish else [],
        "lane": record.fruit.lane,
        "measures": compute_measures(attributes) if attributes else {},
        "verdicts": {trait: _serialize_prediction(prediction) for trait, prediction in predictions.items()},
        "recipe": serialize_recipe(record.configuration.recipe),
        "rule": record.rule_number,
        "channel": command.channel if command else None,
        "board": record.driver_outcome.value if record.driver_outcome else "waiting" if command else None,
        "has_board": context.line.resources.settings.driver_settings is not None,
        "recipe_id": record.configuration.recipe_id,
        "model_id": record.configuration.model_id,
    }


def _serialize_prediction(prediction: Prediction) -> dict[str, Any]:
    return {name: value for name, value in vars(prediction).items() if name != "blemish"}
