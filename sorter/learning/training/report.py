"""Renders an evaluation as a self-contained HTML page."""

import base64
from importlib.resources import files

import cv2
from jinja2 import Environment, StrictUndefined

from sorter.classification.metadata import CropConfig, ModelMetadata
from sorter.classification.preprocessing import crop_fruit
from sorter.fruit import FruitMeasurement
from sorter.learning.training.evaluate import EvaluationResult

_MAX_IMAGE_COUNT = 120
_CURVE_CAPTIONS = {
    "loss_per_epoch": "Training loss",
    "accuracy_per_epoch": "Accuracy on degraded training fruit",
    "left_out_accuracy_per_epoch": "Accuracy on the first fold's held-out fruit",
}


def render_html_report(evaluation: EvaluationResult, metadata: ModelMetadata, title: str) -> str:
    environment = Environment(autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True)
    environment.filters |= {"percent": "{:.1%}".format, "data_url": _encode_data_url}
    template = environment.from_string((files("sorter.learning.training") / "report.html").read_text(encoding="utf-8"))
    provenance, errors = metadata.provenance, evaluation.misclassifications[:_MAX_IMAGE_COUNT]
    curves = {caption: provenance[key] for key, caption in _CURVE_CAPTIONS.items() if _is_curve(provenance.get(key))}
    credit = provenance.get("credit")
    return template.render(title=title, evaluation=evaluation, shown_errors=errors, curves=curves, credit=credit)


def _is_curve(values: object) -> bool:
    """Provenance is free-form, so `values` can have any type."""
    return isinstance(values, list) and len(values) > 1 and all(isinstance(value, int | float) for value in values)


def _encode_data_url(measurement: FruitMeasurement) -> str:
    crop = crop_fruit(measurement, CropConfig(side_px=160, fill=0.9, background_rgb=None))
    jpeg = cv2.imencode(".jpg", cv2.cvtColor(crop, cv2.COLOR_RGB2BGR))[1]
    return "data:image/jpeg;base64," + base64.b64encode(jpeg.tobytes()).decode()
