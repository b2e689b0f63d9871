"""The files that the settings name, opened and validated against each other."""

import hashlib
import logging
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from sorter.capture.recording import BATCH_VARIETY_FILE
from sorter.classification.classifier import Classifier
from sorter.classification.metadata import get_shipped_model_path
from sorter.decision.fruit_attributes import compute_fruit_attributes
from sorter.decision.recipe import SKIN_MODEL_HINT, Recipe, read_recipe
from sorter.decision.weight import DensityTable, find_class_name, load_density_table
from sorter.detection.model import DetectorModel
from sorter.errors import InputError
from sorter.fruit import FruitAttributes, FruitMeasurement
from sorter.measures import CONDITION_MEASURES
from sorter.optics.calibration import resolve_optics
from sorter.optics.mapping import Optics
from sorter.records.outcome_tracker import ConfigurationVersion
from sorter.settings.line import LineSettings
from sorter.settings.reader import suggest_name
from sorter.settings.yaml_io import dump_yaml

log = logging.getLogger(__name__)

# Settings key -> the file's name in a bundle, which is a recording or an installed line.
_BUNDLE_NAMES = {
    "calibration": "calibration.yaml",
    "weights": "weights.yaml",
    "recipe": "recipe.yaml",
    "model": "model.onnx",
    "detector": "detector.zip",
}
_TRAIT_BUNDLE_NAME = "model-{}.onnx"


@dataclass(frozen=True)
class LineResources:
    settings: LineSettings
    optics: Optics
    detector: DetectorModel
    classifier: Classifier
    weight_model: DensityTable
    recipe: Recipe
    file_contents: Mapping[str, bytes] = field(default_factory=dict)
    """Each file as it was when loaded, by its bundle name."""
    trait_classifiers: Mapping[str, Classifier] = field(default_factory=dict)
    batch_variety: str | None = None
    """The variety declared on the open batch. `LineController` sets it."""

    @cached_property
    def configuration(self) -> ConfigurationVersion:
        paths = _get_paths(self.settings)
        file_ids = {
            name: f"{paths[name].name} {hashlib.sha256(content).hexdigest()[:12]}"
            for name, content in self.file_contents.items()
            if name in paths
        }
        model_names = [name for name in paths if name.endswith(".onnx")] + ["detector.zip"] * ("detector.zip" in paths)
        scale = f"{self.settings.mm_per_px} mm/px" if self.settings.mm_per_px else "none"
        model_id = ", ".join(file_ids.get(name, "none") for name in model_names)
        recipe_id, calibration_id = file_ids.get("recipe.yaml", "none"), file_ids.get("calibration.yaml", scale)
        return ConfigurationVersion(self.recipe, recipe_id, model_id, calibration_id)

    @cached_property
    def settings_files(self) -> dict[str, bytes]:
        """A self-contained line.yaml without passwords, the files that it names, and the batch's variety."""
        service_keys = {"records", "metrics", "mqtt", "console"}
        values = self.settings.model_dump(mode="json", exclude_defaults=True, exclude=service_keys)
        if self.settings.camera:
            values["camera"]["source"] = self.settings.camera.redacted_source
        values, contents = self.bundle_files(values)
        if self.batch_variety:
            contents[BATCH_VARIETY_FILE] = self.batch_variety.encode()
        return contents | {"line.yaml": dump_yaml(values).encode()}

    def bundle_files(self, values: dict[str, Any]) -> tuple[dict[str, Any], dict[str, bytes]]:
        """Return `values` with each path replaced by its bundle name, and those files' contents."""
        names: dict[str, Any] = {key: name for key, name in _BUNDLE_NAMES.items() if getattr(self.settings, key)}
        trait_names = {trait: _TRAIT_BUNDLE_NAME.format(trait) for trait in self.trait_classifiers}
        bundled_names = {*names.values(), *trait_names.values()}
        contents = {name: content for name, content in self.file_contents.items() if name in bundled_names}
        return values | names | ({"traits": trait_names} if trait_names else {}), contents

    def read_recipe(self, path: Path) -> Recipe:
        """Read a recipe, and validate it against these resources."""
        model, outlets = self.classifier, self.settings.outlets
        trait_classes = {trait: classifier.classes for trait, classifier in self.trait_classifiers.items()}
        return read_recipe(path, model.classes, outlets, self.optics.has_scale, trait_classes, model.has_skin_model)

    def compute_attributes(self, views_by_fruit: Sequence[Sequence[FruitMeasurement]]) -> list[FruitAttributes]:
        declared_variety = self.batch_variety or self.recipe.variety
        return compute_fruit_attributes(
            views_by_fruit, self.classifier, self.weight_model, self.trait_classifiers, declared_variety
        )

    def resolve_batch_variety(self, raw_name: str | None) -> str | None:
        """Return the model's spelling of `raw_name`, or None if it is empty. Raises InputError for an unknown one."""
        classes = self.classifier.classes
        if raw_name and not find_class_name(raw_name, classes):
            raise InputError(f"variety: the model knows no '{raw_name}'. {suggest_name(raw_name, classes)}")
        return find_class_name(raw_name, classes) if raw_name else None


@contextmanager
def open_resources(settings: LineSettings) -> Iterator[LineResources]:
    optics = resolve_optics(settings.calibration, settings.mm_per_px)
    if settings.outlets and not optics.has_scale:
        raise InputError("outlets: their distances need a scale. Give a calibration, or mm_per_px.")
    densities = load_density_table(settings.weights)
    with ExitStack() as stack:
        detector = stack.enter_context(DetectorModel(settings.detector, settings.backend))
        classifier = stack.enter_context(Classifier(settings.model, settings.backend))
        traits = {
            name: stack.enter_context(Classifier(path, settings.backend)) for name, path in settings.traits.items()
        }
        for name in densities.varieties_g_cm3:
            if not find_class_name(name, classifier.classes):
                suggestion = suggest_name(name, classifier.classes)
                log.warning("%s: the model knows no '%s'. %s", settings.weights, name, suggestion)
        resources = LineResources(settings, optics, detector, classifier, densities, Recipe(), {}, traits)
        recipe = resources.read_recipe(settings.recipe) if settings.recipe else Recipe()
        yield replace(resources, recipe=recipe, file_contents=_read_files(settings))


def replace_recipe_and_model(
    current: LineResources, recipe: Path | None, model: Path | None, reopen: bool = False
) -> LineResources:
    """Read `recipe` and `model`; None keeps the current one. The caller closes a new classifier.

    A model whose file is unchanged stays open, unless `reopen` is set.
    """
    paths = {key: path for key, path in (("recipe", recipe), ("model", model)) if path}
    settings = current.settings.model_copy(update=paths)
    contents = {**current.file_contents, **_read_files(settings, [_BUNDLE_NAMES[key] for key in paths])}
    updated = replace(current, settings=settings, file_contents=contents)
    with ExitStack() as on_failure:
        if reopen or contents.get("model.onnx") != current.file_contents.get("model.onnx"):
            classifier = on_failure.enter_context(Classifier(settings.model, settings.backend))
            updated = replace(updated, classifier=classifier)
            variety = current.batch_variety and find_class_name(current.batch_variety, current.classifier.classes)
            if variety and not find_class_name(variety, classifier.classes):
                raise InputError(f"The new model knows no '{variety}', which the batch declares. End the batch first.")
        if recipe:  # Otherwise its file is not read again: it may hold edits that are not yet meant to apply.
            updated = replace(updated, recipe=updated.read_recipe(recipe))
        _validate_recipe_for_model(updated.recipe, updated.classifier)
        on_failure.pop_all()
    return updated


def replace_geometry(current: LineResources, source: LineSettings) -> LineResources:
    """Take `belt`, `calibration` and `mm_per_px` from `source`."""
    if source.belt.lanes != current.settings.belt.lanes:
        raise InputError("belt.lanes: a change needs a restart. Restart the service.")
    geometry = {key: getattr(source, key) for key in ("belt", "calibration", "mm_per_px")}
    optics = resolve_optics(source.calibration, source.mm_per_px)
    contents = {**current.file_contents, **_read_files(source, ["calibration.yaml"])}
    return replace(
        current, settings=current.settings.model_copy(update=geometry), optics=optics, file_contents=contents
    )


def _validate_recipe_for_model(recipe: Recipe, classifier: Classifier) -> None:
    for name in (recipe.variety, *(name for rule in recipe.rules for name in rule.variety or ())):
        if name and name not in classifier.classes:
            raise InputError(f"The new model knows no '{name}', which the recipe names. Change both together.")
    for name in (name for rule in recipe.rules for name in rule.intervals):
        if CONDITION_MEASURES[name].requires_skin_model and not classifier.has_skin_model:
            raise InputError(f"The new model has no skin model, and the recipe tests {name}. {SKIN_MODEL_HINT}")


def _get_paths(settings: LineSettings) -> dict[str, Path]:
    """By bundle name."""
    paths = {name: getattr(settings, key) for key, name in _BUNDLE_NAMES.items()}
    paths["model.onnx"] = settings.model or get_shipped_model_path()
    paths |= {_TRAIT_BUNDLE_NAME.format(trait): path for trait, path in settings.traits.items()}
    return {name: path for name, path in paths.items() if path}


def _read_files(settings: LineSettings, names: Sequence[str] | None = None) -> dict[str, bytes]:
    """Read the files with these bundle names, or all."""
    try:
        return {
            name: path.read_bytes() for name, path in _get_paths(settings).items() if names is None or name in names
        }
    except OSError as error:
        raise InputError(f"{error.filename}: cannot be read ({error.strerror}). Check the name.") from error
