"""The `target`, `calibrate` and `fit-weights` commands."""

import json
import logging
import re
from pathlib import Path
from typing import TYPE_CHECKING

import click

from sorter.cli import options
from sorter.cli.options import NumberRange
from sorter.errors import InputError
from sorter.files import write_atomically

if TYPE_CHECKING:
    from sorter.calibration.report import CalibrationReport
    from sorter.calibration.target import CalibrationTarget
    from sorter.settings.camera import CameraSettings

log = logging.getLogger(__name__)

_NON_CALIBRATION_KEY_PATTERN = re.compile(rb"(?m)^\W{0,3}(camera|outlets|board|modbus|recipe|rules|default_g_cm3):")
_PAPER_SIZE = click.Choice(["A4", "Letter", "A3"], case_sensitive=False)
_target_option = click.option(
    "--target",
    "spec",
    metavar="SPEC",
    help="The board, in squares and mm: charuco:9x7:24:18:DICT_5X5_100 (the default) or chessboard:10x7:25.",
)


@click.command("target")
@_target_option
@click.option("--paper", type=_PAPER_SIZE, default="A4", show_default=True)
@click.option("--out", "output_path", type=options.OutputFile(".pdf"), required=True, help="The PDF file to write.")
def write_target(spec: str | None, paper: str, output_path: Path) -> None:
    """Write the calibration target as a true-size PDF."""
    from sorter.calibration.target import CalibrationTarget
    from sorter.calibration.target_pdf import write_target_pdf

    write_target_pdf(CalibrationTarget.from_spec(spec), paper, output_path)
    click.echo(f"Saved {output_path}. Print it at 100%, measure both rulers, and glue it to something flat.")


@click.command()
@click.argument("photos", nargs=-1, type=options.FILE_OR_DIRECTORY)
@click.option("--belt", type=options.FILE, metavar="PHOTO", help="The target lying flat on the stopped belt.")
@click.option("--camera", metavar="SOURCE", help="Take the views live from this index, device, pipeline or URL.")
@click.option("--config", type=options.FILE, help="Take the views live from the camera in these line settings.")
@click.option("--seconds", type=NumberRange(1, 3600), default=180, show_default=True, help="The longest live session.")
@_target_option
@click.option(
    "--printed-mm", type=NumberRange(1, 10_000), nargs=2, metavar="ACROSS DOWN", help="The pattern's measured size."
)
@click.option("--thickness-mm", type=NumberRange(0, 100), metavar="X", help="Target and backing.  [default: 0]")
@click.option("--out", "output_path", type=options.OUTPUT_YAML, help="The YAML file to write.")
@click.option("--check", type=options.FILE, help="Test this calibration. Exit status 1 if the camera has moved.")
@click.option("--same-place", "same_position", is_flag=True, help="With --check: the target position is unchanged.")
@options.json_flag
def calibrate(
    photos: tuple[Path, ...],
    belt: Path | None,
    camera: str | None,
    config: Path | None,
    seconds: float,
    spec: str | None,
    printed_mm: tuple[float, float] | None,
    thickness_mm: float | None,
    output_path: Path | None,
    check: Path | None,
    same_position: bool,
    as_json: bool,
) -> None:
    """Find the lens, the belt's plane and the colour balance.

    PHOTOS show the target from `sorter target`: photos, directories of photos, or videos.
    """
    from sorter.calibration import report, sources
    from sorter.calibration.drift import measure_drift
    from sorter.calibration.target import CalibrationTarget
    from sorter.optics.calibration import Calibration
    from sorter.settings.reader import read_yaml

    camera_settings = _load_camera_settings(camera, config)
    if output_path and not check and not same_position:
        if bool(photos) == bool(camera_settings):
            raise InputError("Give photos or a video of the target, or else a live camera with --camera or --config.")
        if output_path.is_file() and _NON_CALIBRATION_KEY_PATTERN.search(output_path.read_bytes()):
            raise InputError(f"--out {output_path}: holds settings, a recipe or weights. Give the result its own file.")
        target = CalibrationTarget.from_spec(spec).with_printed_size(printed_mm, thickness_mm or 0)
        _print_report(_run_calibration(target, photos, belt, camera_settings, seconds, output_path), as_json)
    elif check and not output_path:
        paths = [*photos, belt] if belt else photos
        if len(paths) + bool(camera_settings) != 1 or any(map(Path.is_dir, paths)):
            raise InputError("--check: needs one view of the target on the belt. Give one photo, --camera or --config.")
        calibration = read_yaml(check, Calibration)
        if spec is None:  # Default to the target stored in the calibration.
            spec, printed_mm = calibration.fit.target, printed_mm or calibration.fit.printed_mm
        thickness_mm = calibration.fit.thickness_mm if thickness_mm is None else thickness_mm
        target = CalibrationTarget.from_spec(spec).with_printed_size(printed_mm, thickness_mm)
        if camera_settings:
            view = sources.capture_belt_view(target, camera_settings)
        else:
            view = sources.read_belt_view(target, paths[0])
        drift = measure_drift(calibration, str(check), target, view)
        _print_report(report.build_drift_report(drift, same_position), as_json)
        if drift.has_moved(same_position):
            raise SystemExit(1)
    else:
        raise InputError("Give either --out FILE to calibrate, or --check FILE (optionally --same-place) to test one.")


@click.command("fit-weights")
@click.argument("table", type=options.FILE)
@click.option("--batch-g", type=NumberRange(0.1, 1e9), metavar="X", help="The net weight of all the fruit in TABLE.")
@click.option("--variety", metavar="NAME", help="Treat every fruit in TABLE as this variety.")
@click.option("--out", "output_path", type=options.OUTPUT_YAML, required=True, help="The YAML file to write or update.")
@options.json_flag
def fit_weights(table: Path, batch_g: float | None, variety: str | None, output_path: Path, as_json: bool) -> None:
    """Fit the weight estimate to a scale.

    TABLE is a CSV file of weighed fruit, or with --batch-g the fruit CSV of a batch that has just run.
    Other varieties in the --out file are kept.
    """
    from sorter.calibration import report
    from sorter.calibration.density_fit import fit_batch_density, fit_variety_densities, merge_densities
    from sorter.calibration.fruit_table import read_fruit_table
    from sorter.decision.weight import load_density_table

    densities = load_density_table(output_path if output_path.is_file() else None)
    if batch_g is None:
        fits = fit_variety_densities(read_fruit_table(table, requires_weight=True), variety)
        merge_densities(densities, ((fit.variety, fit.g_cm3) for fit in fits)).save(output_path)
        _print_report(report.build_density_report(fits, output_path), as_json)
    else:
        batch_fit = fit_batch_density(read_fruit_table(table, requires_weight=False), batch_g, variety, densities)
        merge_densities(densities, ((name, batch_fit.g_cm3) for name in batch_fit.varieties)).save(output_path)
        _print_report(report.build_batch_report(batch_fit, output_path), as_json)


def _run_calibration(
    target: "CalibrationTarget",
    photos: tuple[Path, ...],
    belt_path: Path | None,
    camera_settings: "CameraSettings | None",
    duration_s: float,
    output_path: Path,
) -> "CalibrationReport":
    import cv2

    from sorter.calibration import report, session, sources
    from sorter.calibration.coverage_plot import draw_coverage
    from sorter.calibration.view_selection import ViewSelection

    plot_path = output_path.with_suffix(".coverage.png")
    with write_atomically(plot_path) as temporary_path:  # First, so that an unwritable directory fails early.
        selection = ViewSelection(target)
        if belt_path:
            selection.add_view(sources.read_belt_view(target, belt_path), on_belt=True)
        if camera_settings:
            question = "Is the target lying flat on the stopped belt? (No calibrates the lens only.)"
            with_belt = not belt_path and click.confirm(question, default=True, err=True)
            sources.add_camera_views(selection, camera_settings, with_belt, duration_s)
        sources.add_file_views(selection, photos)
        result = session.calibrate_from_views(selection)
        temporary_path.write_bytes(cv2.imencode(".png", draw_coverage(result))[1].tobytes())
        result.save(output_path)
    for name, reason in result.skip_reasons.items():
        log.warning("%s: skipped: %s", name, reason)
    for warning in result.warnings:
        log.warning("%s", warning)
    return report.build_calibration_report(result, output_path, plot_path)


def _load_camera_settings(source: str | None, config: Path | None) -> "CameraSettings | None":
    from pydantic import ValidationError

    from sorter.settings.camera import CameraSettings
    from sorter.settings.line import LineSettings
    from sorter.settings.reader import read_yaml

    if source and config:
        raise InputError("--camera and --config both name a camera. Keep --config: it has the line's image size.")
    if config is None:
        try:
            return CameraSettings(source=source) if source else None
        except ValidationError as error:
            raise InputError(f"--camera: {error.errors()[0]['msg']}") from error
    if (camera := read_yaml(config, LineSettings).camera) is None:
        raise InputError(f"{config}: names no camera. Add a 'camera' section, or use --camera.")
    return camera


def _print_report(report: "CalibrationReport", as_json: bool) -> None:
    click.echo(json.dumps(report.json_fields) if as_json else "\n".join(report.text_lines))


COMMANDS: list[click.Command] = [write_target, calibrate, fit_weights]
