"""Adds predictions and a weight estimate to measurements, from a belt or from photos."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import islice
from statistics import fmean

from sorter.classification.classifier import Classifier
from sorter.decision.weight import DensityTable, find_class_name
from sorter.fruit import FruitAttributes, FruitMeasurement, Prediction


def compute_fruit_attributes(
    views_by_fruit: Sequence[Sequence[FruitMeasurement]],
    classifier: Classifier,
    densities: DensityTable,
    trait_classifiers: Mapping[str, Classifier],
    declared_variety: str | None = None,
) -> list[FruitAttributes]:
    """A fruit's first view gives its size and color.

    `declared_variety` replaces the predicted one for the density, and for `delta_e` if the model knows it.
    """
    declared_class = find_class_name(declared_variety, classifier.classes) if declared_variety else None
    predictions = [_classify_views(model, views_by_fruit) for model in (classifier, *trait_classifiers.values())]
    attributes = []
    for views, view_predictions, *trait_predictions in zip(views_by_fruit, *predictions, strict=True):
        measurement = views[0]
        fractions = [prediction.blemish.fraction if prediction.blemish else 0 for prediction in view_predictions]
        worst_index = fractions.index(max(fractions))
        prediction = _fuse_predictions(view_predictions, classifier, measurement, declared_class)
        prediction = replace(prediction, blemish=view_predictions[worst_index].blemish)
        variety = declared_variety or prediction.variety
        weight_g = densities.estimate_weight_g(variety, measurement.size) if measurement.size else None
        traits = {
            trait: _fuse_predictions(results, model, measurement)
            for (trait, model), results in zip(trait_classifiers.items(), trait_predictions, strict=True)
        }
        blemish_view = views[worst_index] if worst_index else None
        attributes.append(FruitAttributes(measurement, prediction, weight_g, traits, blemish_view, len(views)))
    return attributes


def _classify_views(model: Classifier, views_by_fruit: Sequence[Sequence[FruitMeasurement]]) -> list[list[Prediction]]:
    predictions = iter(model.classify_fruit([view for views in views_by_fruit for view in views]))
    return [list(islice(predictions, len(views))) for views in views_by_fruit]


def _fuse_predictions(
    predictions: Sequence[Prediction],
    model: Classifier,
    measurement: FruitMeasurement,
    reference_class: str | None = None,
) -> Prediction:
    """Average the probabilities. `known` is a majority vote, in which the first view breaks a tie.

    `delta_e` is from `reference_class`, or else from the most probable class.
    """
    fused = predictions[0]
    if len(predictions) > 1:
        probabilities = {name: fmean(result.probabilities[name] for result in predictions) for name in model.classes}
        variety = max(probabilities, key=probabilities.__getitem__)
        margin = sum(1 if result.known else -1 for result in predictions)
        is_known = margin > 0 if margin else fused.known
        fused = Prediction(variety, probabilities[variety], fused.delta_e, is_known, probabilities)
    reference = model.metadata.classes[model.classes.index(reference_class or fused.variety)]
    return replace(fused, delta_e=math.dist(measurement.lab_color, reference.mean_lab))
