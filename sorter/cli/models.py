"""The `train`, `compare` and `evaluate` commands."""

import json
import logging
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import asdict, fields, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from sorter.cli import options
from sorter.errors import InputError
from sorter.files import write_atomically
from sorter.learning.training.config import BACKGROUND_COLORS, CRITERIA, METHODS, MethodConfig, TrainingConfig

if TYPE_CHECKING:
    from sorter.inference.backend import BackendName

log = logging.getLogger(__name__)

_option_with_default = partial(click.option, show_default=True)
directory_argument = click.argument("directory", type=options.DIRECTORY, metavar="FOLDER")
trait_option = _option_with_default("--trait", default="variety", metavar="NAME", help="The trait to classify.")
output_option = click.option("--out", "output_path", type=options.OUTPUT_MODEL, required=True, help="The new model.")

_ARCH_HELP = f"{', '.join(METHODS)}, shufflenet_v2_x1_0, squeezenet1_1, or any timm backbone."
_FOLDS_HELP = "Half-length trainings that each hold out a block of photos, to calibrate confidence and `unknown`."
_RATIO, _FRACTION = options.NumberRange(1, 1e6), options.NumberRange(0, 1)
_TRAINING_OPTIONS = [
    options.mm_per_px,
    _option_with_default("--weights", default="hub", metavar="hub|none|PATH", help="Pretrained weights."),
    click.option("--criterion", type=click.Choice(CRITERIA), help="[default: fused; colour without a scale]"),
    click.option("--epochs", type=click.IntRange(1, 100_000), help=f"[default: {MethodConfig.epochs}]"),
    click.option("--learning-rate", type=options.NumberRange(1e-7, 1), metavar="X", help="[default: the method's]"),
    click.option("--side-px", type=click.IntRange(32, 1024), help="The crop's side.  [default: the method's]"),
    click.option("--background", type=click.Choice(BACKGROUND_COLORS), help="[default: grey; white for colour-edge]"),
    _option_with_default("--balance/--no-balance", "balance_classes", default=True, help="Weight classes equally."),
    click.option("--imbalance-rate", type=_RATIO, metavar="X", help="Undersample to X times the smallest class."),
    _option_with_default(
        "--harshness",
        "augmentation_strength",
        type=_FRACTION,
        default=1.0,
        metavar="X",
        help="Strength of the lighting and camera augmentation. A lower value keeps fine defects visible.",
    ),
    _option_with_default("--seed", type=click.IntRange(0, 2**32 - 1), default=0),
    click.option("--bfloat16", is_flag=True, help="For CPUs with AVX512-BF16 or AMX. It slows MobileNets down."),
]


def _add_training_options(command: Callable[..., None]) -> Callable[..., None]:
    for option in reversed(_TRAINING_OPTIONS):
        command = option(command)
    return command


def _build_config(arch: str, mm_per_px: float | None, overrides: dict[str, Any]) -> TrainingConfig:
    """Options that are None in `overrides` take the method's default."""
    values = {name: value for name, value in overrides.items() if value is not None}
    if mm_per_px is None and (criterion := values.get("criterion", "colour")) != "colour":
        raise InputError(f"--criterion: {criterion} requires fruit sizes. Give the photos' scale with --mm-per-px.")
    method_values = {field.name: values.pop(field.name) for field in fields(MethodConfig) if field.name in values}
    return TrainingConfig(arch, replace(METHODS.get(arch, MethodConfig()), **method_values), **values)


@contextmanager
def require_train_extra() -> Iterator[None]:
    try:
        yield
    except ModuleNotFoundError as error:
        raise InputError(f"Training needs {error.name}. Install sorter with its `train` extra.") from error


@click.command()
@directory_argument
@click.option("--val", "val_directory", type=options.DIRECTORY, help="Validation photos of the same classes.")
@_option_with_default("--arch", default="twin", metavar="NAME", help=_ARCH_HELP)
@trait_option
@_add_training_options
@_option_with_default("--folds", "fold_count", type=click.IntRange(0, 20), default=1, help=_FOLDS_HELP)
@click.option("--credit", default="", metavar="TEXT", help="The photos' authors and licence, stored in the model.")
@output_option
def train(
    directory: Path,
    val_directory: Path | None,
    arch: str,
    trait: str,
    mm_per_px: float | None,
    output_path: Path,
    **overrides: Any,
) -> None:
    """Train a model on your own photos.

    FOLDER holds a folder of photos for each class, one fruit to a photo.
    """
    from sorter.classification.classifier import Classifier
    from sorter.learning.training.evaluate import evaluate_classifier
    from sorter.learning.training.examples import (
        list_evaluation_photos,
        list_training_photos,
        read_examples,
        validate_trait_name,
    )
    from sorter.optics.mapping import Optics

    validate_trait_name(trait)

    config, optics = _build_config(arch, mm_per_px, overrides), Optics.from_scale(mm_per_px)
    photos_by_class = list_training_photos(directory)
    val_photos = list_evaluation_photos(val_directory, tuple(photos_by_class)) if val_directory else {}
    # The output path, the dependencies and the architecture are validated before the slow steps.
    with require_train_extra(), write_atomically(output_path) as temporary_path:
        from sorter.learning.training.train import train_model, validate_architecture

        validate_architecture(config)
        examples, val_examples = read_examples(photos_by_class, optics), read_examples(val_photos, optics)
        temporary_path.write_bytes(train_model(examples, trait, config))
        with Classifier(temporary_path, "onnxruntime") as classifier:
            if val_examples:
                click.echo(evaluate_classifier(classifier, val_examples).format_text())
    click.echo(f"Wrote {output_path}")


@click.command()
@directory_argument
@click.option("--arch", "archs", multiple=True, required=True, metavar="NAME", help=f"Repeatable: {_ARCH_HELP}")
@_add_training_options
@_option_with_default("--folds", "fold_count", type=click.IntRange(2, 20), default=5)
@options.json_flag
def compare(
    directory: Path, archs: tuple[str, ...], mm_per_px: float | None, fold_count: int, as_json: bool, **overrides: Any
) -> None:
    """Cross-validate several methods on your own photos.

    FOLDER holds a folder of photos for each class. Each fold holds out a block of consecutive photos.
    """
    from sorter.learning.training.examples import list_training_photos, read_examples
    from sorter.optics.mapping import Optics

    configs = [_build_config(arch, mm_per_px, overrides) for arch in dict.fromkeys(archs)]
    photos_by_class = list_training_photos(directory)
    with require_train_extra():
        from sorter.learning.training.compare import compare_methods
        from sorter.learning.training.train import validate_architecture

        for config in configs:
            validate_architecture(config)
        examples = read_examples(photos_by_class, Optics.from_scale(mm_per_px))
        comparison = compare_methods(examples, configs, fold_count)
    click.echo(json.dumps(asdict(comparison)) if as_json else comparison.format_text())


@click.command()
@directory_argument
@options.model
@options.mm_per_px
@_option_with_default("--backend", type=click.Choice(["auto", "tensorrt", "onnxruntime"]), default="auto")
@click.option("--min-confidence", type=_FRACTION, metavar="X", help="[default: a recipe's default]")
@click.option("--strangers", "ood_directory", type=options.DIRECTORY, help="Photos of objects that should be unknown.")
@click.option("--html", "report_path", type=options.OUTPUT_HTML, help="Also write a report with misclassified fruit.")
@options.json_flag
def evaluate(
    directory: Path,
    model: Path | None,
    mm_per_px: float | None,
    backend: "BackendName",
    min_confidence: float | None,
    ood_directory: Path | None,
    report_path: Path | None,
    as_json: bool,
) -> None:
    """Score a model on labelled photos.

    FOLDER holds a folder of photos for each class, one fruit to a photo.
    """
    from sorter.capture.photos import list_photos
    from sorter.classification.classifier import Classifier
    from sorter.decision.recipe import MIN_CONFIDENCE
    from sorter.learning.training.evaluate import evaluate_classifier
    from sorter.learning.training.examples import list_evaluation_photos, read_examples
    from sorter.learning.training.report import render_html_report
    from sorter.optics.mapping import Optics

    optics = Optics.from_scale(mm_per_px)
    with Classifier(model, backend) as classifier, ExitStack() as stack:
        temporary_path = stack.enter_context(write_atomically(report_path)) if report_path else None
        photos_by_class = list_evaluation_photos(directory, classifier.classes)
        if mm_per_px is None and "scaled" in classifier.metadata.measures:
            log.info("Without --mm-per-px there are no sizes, so only the colour criterion is used")
        ood_examples = read_examples({"": list_photos([ood_directory])} if ood_directory else {}, optics)
        ood_samples = [example.measurement for example in ood_examples if example.measurement]
        threshold = MIN_CONFIDENCE if min_confidence is None else min_confidence
        evaluation = evaluate_classifier(classifier, read_examples(photos_by_class, optics), ood_samples, threshold)
        if temporary_path:
            title = f"{model.name if model else 'The default model'} on {directory}"
            report = render_html_report(evaluation, classifier.metadata, title)
            temporary_path.write_text(report, encoding="utf-8", errors="replace")
    click.echo(json.dumps(evaluation.to_dict()) if as_json else evaluation.format_text())


COMMANDS: list[click.Command] = [train, evaluate, compare]
