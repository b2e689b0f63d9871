"""Collecting labeled samples, teaching a model from them, and switching models."""

from collections import Counter
from typing import Annotated, Any

from fastapi import APIRouter, Body

from sorter.capture.photos import read_photo
from sorter.console.context import ContextDependency
from sorter.console.file_names import validate_file_name
from sorter.console.model_repository import TARGET_SAMPLE_COUNT
from sorter.console.serialization import encode_thumbnail

router = APIRouter()

_MIN_TOP_UP_CONFIDENCE = 0.9
_MAX_LISTED_SAMPLES = 60

_Name = Annotated[str, Body(embed=True)]
_FruitIds = Annotated[list[int], Body(alias="fruit", max_length=200)]
_SampleIds = Annotated[list[str] | None, Body(alias="ids", embed=True)]


@router.get("/teaching")
def get_teaching_state(context: ContextDependency) -> dict[str, Any]:
    """The sample count of each class, the progress of teaching, and the available models."""
    models = context.models
    return {
        "samples": dict.fromkeys(context.line.resources.classifier.classes, 0) | context.samples.count_by_class(),
        "enough": TARGET_SAMPLE_COUNT,
        "progress": models.teaching_progress,
        "models": [{"name": name, "scores": models.read_scores(name)} for name in models.list_models()],
        "in_force": models.active_path.stem,
    }


@router.post("/teaching", status_code=202)
def start_teaching(context: ContextDependency) -> None:
    """Run `sorter teach` on the samples. Sorting continues with the active model."""
    with context.write_lock:
        context.models.start_teaching()


@router.put("/model", status_code=204)
def activate_model(context: ContextDependency, name: _Name) -> None:
    with context.write_lock:
        context.models.activate_model(name)


@router.put("/tray", status_code=204)
def start_sample_capture(context: ContextDependency, name: _Name) -> None:
    """Save every following whole, single fruit as a sample of the class `name`."""
    context.record_cache.start_capture(name)


@router.delete("/tray", status_code=204)
def stop_sample_capture(context: ContextDependency) -> None:
    context.record_cache.sample_capture = None


@router.post("/samples", status_code=204)
def add_samples(context: ContextDependency, name: _Name, fruit_ids: _FruitIds) -> None:
    context.record_cache.label_fruit(fruit_ids, name)


@router.post("/samples/top-up", status_code=204)
def top_up_samples(context: ContextDependency) -> None:
    """Add recent fruit that were classified with high confidence to each class that has too few samples."""
    sample_counts = Counter(context.samples.count_by_class())
    for record in reversed(context.line.get_recent_records()):
        prediction = record.attributes.prediction if record.attributes and not record.fruit.exclusion_reason else None
        if prediction and prediction.known and prediction.confidence >= _MIN_TOP_UP_CONFIDENCE:
            class_name = validate_file_name(prediction.variety)
            if sample_counts[class_name] < TARGET_SAMPLE_COUNT and not context.samples.has_sample(record):
                context.samples.add_sample(class_name, record)
                sample_counts[class_name] += 1


@router.get("/samples/{name}")
def list_samples(context: ContextDependency, name: str) -> list[dict[str, str]]:
    """The most recent samples of a class, newest first."""
    paths = context.samples.get_paths(name)[::-1][:_MAX_LISTED_SAMPLES]
    return [{"id": path.name, **encode_thumbnail(read_photo(path))} for path in paths]


@router.delete("/samples/{name}", status_code=204)
def remove_samples(context: ContextDependency, name: str, sample_ids: _SampleIds = None) -> None:
    """Without `ids`, remove every sample of the class."""
    context.samples.remove_samples(name, sample_ids)
