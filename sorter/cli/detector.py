"""The `adapt-detector` and `evaluate-detector` commands."""

import json
from dataclasses import asdict
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from sorter.cli import options
from sorter.cli.models import require_train_extra
from sorter.cli.sorting import backend_option, load_line_settings, validate_output_paths
from sorter.errors import InputError
from sorter.files import write_atomically

if TYPE_CHECKING:
    from sorter.frame import BgrImage
    from sorter.learning.detector.evaluation import DetectionMetrics
    from sorter.learning.detector.yolo import LabeledImage
    from sorter.settings.line import LineSettings

_EMPTY_BELT_HELP = "Footage of the empty belt: a video, a recording or a directory of frames."
_config_option = click.option("--config", type=options.FILE, help="Line settings: scale, region and detector.")


@click.command("adapt-detector")
@click.option("--empty-belt", "empty_belts", type=options.FILE_OR_DIRECTORY, multiple=True, help=_EMPTY_BELT_HELP)
@click.option("--labels", "dataset", type=options.FILE_OR_DIRECTORY, help="A YOLO dataset, or its data.yaml.")
@_config_option
@options.mm_per_px
@options.roi
@options.detector
@click.option("--steps", "step_count", type=click.IntRange(1, 10**6), default=600, show_default=True)
@click.option("--seed", type=click.IntRange(0, 2**32 - 1), default=0, show_default=True)
@click.option("--out", "output_path", type=options.OutputFile(".zip"), required=True, help="The file to write.")
@options.json_flag
def adapt_detector(
    empty_belts: tuple[Path, ...],
    dataset: Path | None,
    step_count: int,
    seed: int,
    output_path: Path,
    as_json: bool,
    **overrides: Any,
) -> None:
    """Adapt the detector to your line.

    With --labels it trains on the dataset's `train` images, and reports mAP50 on its `val` images.
    """
    from sorter.detection.model import DetectorFile, DetectorModel, get_shipped_detector_path
    from sorter.learning.detector.real_scenes import EllipseLabels
    from sorter.learning.detector.yolo import read_split

    if not (empty_belts or dataset):
        raise InputError("No training data was given. Give --empty-belt, --labels or both.")
    settings = load_line_settings(backend="onnxruntime", **overrides)
    source_path = settings.detector or get_shipped_detector_path()
    validate_output_paths([output_path], [source_path, dataset, *empty_belts])
    train_images, val_images = (read_split(dataset, "train"), read_split(dataset, "val")) if dataset else ([], [])
    with require_train_extra(), write_atomically(output_path) as temporary_path:
        from sorter.learning.detector.adaptation import adapt_detector

        backgrounds = [image for path in empty_belts for image in _read_backgrounds(path, settings)]
        with DetectorModel(source_path, settings.backend) as model:
            labels = [EllipseLabels.from_labels(model, image) for image in train_images]
        metrics = {"before": _evaluate_file(source_path, val_images, settings)} if dataset else {}
        adapt_detector(DetectorFile.read(source_path), backgrounds, labels, step_count, seed).write(temporary_path)
        metrics |= {"after": _evaluate_file(temporary_path, val_images, settings)} if dataset else {}
    if as_json:
        click.echo(json.dumps({"out": str(output_path)} | {name: asdict(values) for name, values in metrics.items()}))
    else:
        lines = [f"{name.capitalize()}: {values.format_text()}" for name, values in metrics.items()]
        click.echo("\n".join([*lines, f"Wrote {output_path}"]))


@click.command("evaluate-detector")
@click.argument("dataset", type=options.FILE_OR_DIRECTORY)
@_config_option
@options.mm_per_px
@options.detector
@backend_option
@options.json_flag
def evaluate_detector(dataset: Path, as_json: bool, **overrides: Any) -> None:
    """Score a detector on labelled images.

    DATASET is in the YOLO layout, or is its data.yaml. Its `val` images are used.
    """
    from sorter.learning.detector.yolo import read_split

    settings = load_line_settings(**overrides)
    metrics = _evaluate_file(settings.detector, read_split(dataset, "val"), settings)
    click.echo(json.dumps(asdict(metrics)) if as_json else metrics.format_text())


def _evaluate_file(path: Path | None, images: list["LabeledImage"], settings: "LineSettings") -> "DetectionMetrics":
    from sorter.detection.model import DetectorModel
    from sorter.learning.detector.evaluation import evaluate_detector
    from sorter.optics.calibration import resolve_optics

    optics = resolve_optics(settings.calibration, settings.mm_per_px)
    with DetectorModel(path, settings.backend) as model:
        return evaluate_detector(model, images, optics, settings.belt.min_diameter_mm)


def _read_backgrounds(path: Path, settings: "LineSettings") -> list["BgrImage"]:
    from sorter.detection.region import Region
    from sorter.learning.detector.real_scenes import sample_backgrounds
    from sorter.optics.mapping import Optics
    from sorter.runtime.replay import read_source_frames

    frames = (frame for frame, _, _ in read_source_frames(path))
    first_frame = next(frames)
    belt = settings.belt
    region = Region.create(first_frame.image.shape, belt.roi, Optics.from_scale(None), belt.min_diameter_mm)
    return sample_backgrounds(chain([first_frame], frames), region.roi.expand_within(0, region.image_bounds))


COMMANDS: list[click.Command] = [adapt_detector, evaluate_detector]
