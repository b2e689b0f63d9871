"""The commands replay and measure."""

import json
import sys
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from sorter.cli import options
from sorter.cli.signals import catch_signals
from sorter.errors import InputError

if TYPE_CHECKING:
    from sorter.settings.line import LineSettings

_calibration_option = click.option("--calibration", type=options.FILE, help="The file from `sorter calibrate`.")
_config_option = click.option("--config", type=options.FILE, help="A line's settings. Options take precedence.")
_trait_option = click.option(
    "--trait", "traits", type=(str, options.MODEL), multiple=True, metavar="NAME FILE", help="A trait and its model."
)
_recipe_option = click.option("--recipe", type=options.FILE, help="Another recipe than the settings name.")
_weights_option = click.option("--weights", type=options.FILE, help="The file from `sorter fit-weights`.")
backend_option = click.option(
    "--backend", type=click.Choice(["auto", "tensorrt", "onnxruntime"]), help="[default: auto]"
)


@click.command()
@click.argument("footage", type=options.FILE_OR_DIRECTORY)
@_config_option
@_calibration_option
@options.mm_per_px
@options.detector
@options.model
@_trait_option
@_recipe_option
@_weights_option
@backend_option
@options.roi
@click.option("--lanes", type=click.IntRange(1, 32), help="Lanes that share the region equally.  [default: 1]")
@click.option("--fps", type=options.NumberRange(0.1, 2000), default=30, show_default=True, help="For image files.")
@click.option("--csv", type=options.OUTPUT_CSV, help="Write one row per fruit.")
@click.option("--video", type=options.OUTPUT_VIDEO, help="Write an annotated video.")
@click.option("--crops", type=options.OUTPUT_DIRECTORY, help="Save each fruit here, to teach from.")
@click.option("--expect", type=options.FILE, help="An earlier --csv. Lists what changed, and then exits with status 1.")
@click.option("--realtime", is_flag=True, help="Run in real time, and FIRE THE VALVES if --config has a board.")
@options.console
@options.port
@options.json_flag
def replay(
    footage: Path,
    config: Path | None,
    fps: float,
    csv: Path | None,
    video: Path | None,
    crops: Path | None,
    expect: Path | None,
    realtime: bool,
    console: bool,
    port: int,
    as_json: bool,
    **overrides: Any,
) -> None:
    """Sort a recording, a video or a directory of frames."""
    from sorter.runtime.replay import ReplayJob, run_replay

    validate_output_paths([csv, video], [footage, config, expect, *overrides.values()])
    # A recording's own settings name a board too, but only an explicit --config may fire valves.
    is_actuation_enabled = realtime and bool(config)

    def load_settings(recorded_path: Path | None) -> "LineSettings":
        return load_line_settings(config or recorded_path, **overrides)

    job = ReplayJob(footage, load_settings, fps, csv, video, realtime, is_actuation_enabled)
    if console:
        if csv or video or crops or expect or realtime:
            raise InputError("--console: loops the footage, so omit --csv, --video, --crops, --expect and --realtime.")
        signals = catch_signals()
        from sorter.console.replay import serve_replay

        summary = serve_replay(job, port, lambda url: click.echo(url, err=as_json), lambda: bool(signals))
        print_summary(summary, as_json)
        return
    if port:
        raise InputError("--port: belongs to --console. Add that, or leave it out.")
    if crops:
        from sorter.records.crops import make_crop_saver

        job = replace(job, on_record=make_crop_saver(crops))
    if not expect:
        print_summary(run_replay(job), as_json)
        return
    from sorter.records.comparison import BaselineComparison

    comparison = BaselineComparison(expect)
    summary, changes = run_replay(job, comparison.add_row), comparison.find_changes()
    print_summary(summary | {"changed": len(changes), "changes": changes}, as_json)
    if not as_json:
        click.echo("\n".join([*changes, f"{len(changes) or 'No'} fruit changed against {expect}."]))
    sys.exit(1 if changes else 0)


@click.command()
@click.argument("photos", type=options.FILE_OR_DIRECTORY, nargs=-1, required=True)
@_config_option
@_calibration_option
@options.mm_per_px
@options.detector
@options.model
@_trait_option
@_recipe_option
@_weights_option
@backend_option
@click.option("--csv", type=options.OUTPUT_CSV, help="Write the rows here.  [default: standard output]")
@click.option(
    "--quantise",
    type=click.IntRange(1, 256),
    metavar="COLOURS",
    help="Add the MSE, RMSE, PSNR and delta E between each fruit and its copy in this many colours.",
)
def measure(photos: tuple[Path, ...], csv: Path | None, quantise: int | None, **overrides: Any) -> None:
    """Measure and classify the fruit in photos."""
    from sorter.capture.photos import list_photos
    from sorter.measurement.quantization import QUANTIZATION_COLUMNS
    from sorter.records.csv_writer import CsvWriter, create_csv, get_photo_columns
    from sorter.runtime.photo_pipeline import measure_photos
    from sorter.runtime.resources import open_resources

    settings, paths = load_line_settings(**overrides), list_photos(photos)
    if not (settings.calibration or settings.mm_per_px):
        raise InputError("Sizes need a scale. Give --calibration or --mm-per-px.")
    validate_output_paths([csv], [*paths, *overrides.values()])
    columns = get_photo_columns(settings.traits, QUANTIZATION_COLUMNS if quantise else ())
    with (
        open_resources(settings) as resources,
        create_csv(csv, columns) if csv else nullcontext(CsvWriter(sys.stdout, columns)) as writer,
    ):
        summary = measure_photos(paths, resources, writer, quantise)
    text = "{fruit} fruit in {photos} photos: {images_per_s} images/s, {fruit_per_s} fruit/s".format(**summary)
    click.echo(text, err=not csv)


def load_line_settings(
    config: Path | None, roi: str | None = None, lanes: int | None = None, **overrides: Any
) -> "LineSettings":
    """Read `config`, if given, and override its values with the command-line options."""
    from pydantic import ValidationError

    from sorter.settings.line import LineSettings
    from sorter.settings.reader import read_yaml

    if overrides.get("calibration") and overrides.get("mm_per_px"):
        raise InputError("--calibration and --mm-per-px both give the scale. Keep one of them.")
    values = read_yaml(config, LineSettings).model_dump() if config else {"belt": {}}
    if overrides.get("calibration") or overrides.get("mm_per_px"):
        values |= {"calibration": None, "mm_per_px": None}
    overrides["traits"] = dict(overrides.get("traits", ())) or None
    values |= {name: value for name, value in overrides.items() if value is not None}
    values["belt"] |= {name: value for name, value in (("roi", roi), ("lanes", lanes)) if value is not None}
    try:
        return LineSettings.model_validate(values)
    except ValidationError as error:
        if "roi" in error.errors()[0]["loc"]:
            raise InputError(f"--roi {roi}: give X,Y,WIDTH,HEIGHT as whole pixels, at least 16 each way.") from error
        if overrides["traits"] and lanes is None:
            raise InputError(f"--trait: its name {error.errors()[0]['msg']}") from error
        raise InputError(f"--lanes {lanes}: does not fit the lanes in {config}. Leave it out.") from error


def validate_output_paths(outputs: list[Path | None], inputs: list[Any]) -> None:
    used_paths = {path.resolve() for path in inputs if isinstance(path, Path)}
    for path in filter(None, outputs):
        if path.resolve() in used_paths:
            raise InputError(f"{path}: this command already reads or writes that file. Give another name.")
        used_paths.add(path.resolve())


def print_summary(summary: dict[str, Any], as_json: bool) -> None:
    from sorter.records.throughput import format_summary

    click.echo(json.dumps(summary) if as_json else format_summary(summary))


COMMANDS: list[click.Command] = [replay, measure]
