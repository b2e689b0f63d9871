"""The `demo` and `draw` commands."""

import json
from pathlib import Path
from typing import Any

import click

from sorter.cli import options
from sorter.cli.signals import catch_signals
from sorter.cli.sorting import print_summary
from sorter.errors import InputError


@click.command(context_settings={"show_default": True})
@click.option("--photos", type=options.DIRECTORY, help="Use fruit from these photos, one directory per variety.")
@click.option("--mm-per-px", "photo_mm_per_px", type=options.NumberRange(0.001, 100), default=0.146, help="Of photos.")
@click.option("--model", type=options.MODEL, help="Use this model instead of the shipped one.")
@click.option("--seconds", type=options.NumberRange(1, 120), default=8, help="Feed duration, without --console.")
@click.option("--speed-mm-s", type=options.NumberRange(100, 3000), help="[default: 1500; with --console 300]")
@click.option("--fruit-per-s", type=options.NumberRange(1, 50), help="Per lane.  [default: 15; with --console 3]")
@click.option("--distance-error-mm", type=options.NumberRange(-300, 300), default=0, help="Misplace the diverters.")
@click.option("--seed", type=click.IntRange(0), default=0)
@click.option("--realtime", is_flag=True, help="Run against the wall clock. A slow computer then misses fruit.")
@click.option("--video", type=options.OUTPUT_VIDEO, default="demo.mp4", help="The annotated video.")
@click.option("--no-video", is_flag=True, help="Write no video.")
@options.console
@options.port
@click.option("--folder", "directory", type=options.OUTPUT_DIRECTORY, help="With --console: keep its files here.")
@options.json_flag
def demo(
    video: Path, no_video: bool, console: bool, port: int, directory: Path | None, as_json: bool, **config_values: Any
) -> None:
    """Sort drawn dates on a simulated line.

    It checks where they land, and writes an annotated video.
    """
    config_values = {name: value for name, value in config_values.items() if value is not None}
    if console:
        _serve_console({"speed_mm_s": 300, "fruit_per_s": 3} | config_values, directory, port, as_json)
        return
    if directory or port:
        raise InputError("--folder and --port require --console. Add it, or omit them.")
    from sorter.records.throughput import format_summary
    from sorter.simulator.demo import FRAMES_PER_S, DemoConfig, format_confusion_matrix, run_demo

    result = run_demo(DemoConfig(video=None if no_video else video, **config_values))
    result["video"] = None if no_video else str(video)
    if as_json:
        click.echo(json.dumps(result))
        return
    origin = "Photographed" if "photos" in config_values else "Drawn"
    time_base = "simulated" if result["simulated_time"] else "real"
    click.echo(f"{origin} dates on a simulated belt, camera, board and diverters, in {time_base} time.\n")
    click.echo(f"{format_summary(result)}\n\n{format_confusion_matrix(result)}")
    if result["simulated_time"]:
        click.echo(f"This computer processed {result['images_per_s']} images/s, rendering excluded.")
    speed_text = "keeps up with" if result["keeps_up"] else "is too slow for"
    click.echo(f"This computer {speed_text} the simulated camera's {FRAMES_PER_S} frames/s at this --fruit-per-s.")
    if not no_video:
        click.echo(f"Annotated video: {video}")


def _serve_console(config_values: dict[str, Any], directory: Path | None, port: int, as_json: bool) -> None:
    stop_signals = catch_signals()
    from sorter.console.demo_line import open_demo_line
    from sorter.simulator.demo import DemoConfig

    with open_demo_line(DemoConfig(**config_values), directory, port) as demo_line:
        click.echo(demo_line.url, err=as_json)
        demo_line.run(lambda: bool(stop_signals))
    print_summary(demo_line.line.throughput.get_summary(), as_json)


@click.command(context_settings={"show_default": True})
@click.argument("output_directory", type=options.OUTPUT_DIRECTORY, metavar="FOLDER")
@click.option("--count", type=click.IntRange(1, 9999), default=200, help="Photos per variety.")
@click.option("--seed", type=click.IntRange(0), default=1000)
def draw(output_directory: Path, count: int, seed: int) -> None:
    """Write photos of drawn dates, one directory per variety."""
    from sorter.simulator.sample_photos import MM_PER_PX, write_sample_photos

    write_sample_photos(output_directory, count, seed)
    click.echo(f"Drawn dates are in {output_directory}, at {MM_PER_PX} mm per pixel.")


COMMANDS: list[click.Command] = [demo, draw]
