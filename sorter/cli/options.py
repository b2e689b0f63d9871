"""Options that several commands share."""

import math
from pathlib import Path
from typing import Any

import click

FILE = click.Path(exists=True, dir_okay=False, path_type=Path)
DIRECTORY = click.Path(exists=True, file_okay=False, path_type=Path)
FILE_OR_DIRECTORY = click.Path(exists=True, path_type=Path)
OUTPUT_DIRECTORY = click.Path(file_okay=False, path_type=Path)
SHIPPED_MODELS = ("dates", "datenet", "drawn")


class NumberRange(click.FloatRange):
    """A range that also refuses NaN, which passes every comparison that click makes."""

    name = "number"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> float:
        number = super().convert(value, param, ctx)
        if math.isnan(number):
            self.fail(f"{value} is not a number.", param, ctx)
        return number


class ModelPath(click.Path):
    """A path, or the name of a shipped model if no such file exists."""

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        if value in SHIPPED_MODELS and not Path(value).is_file():
            from sorter.classification.metadata import get_shipped_model_path

            return get_shipped_model_path(value)
        return super().convert(value, param, ctx)


class OutputFile(click.Path):
    """An existing file must have one of `suffixes`. Otherwise `--csv *.jpg` would overwrite the first photo."""

    def __init__(self, *suffixes: str) -> None:
        super().__init__(dir_okay=False, path_type=Path)
        self._suffixes = suffixes

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        super().convert(value, param, ctx)
        path, remedy = Path(value), f"Give a name that ends in {self._suffixes[0]}."
        if not path.name:
            self.fail(f"is empty. {remedy}", param, ctx)
        if path.suffix.lower() not in self._suffixes and path.is_file() and path.stat().st_size:
            self.fail(f"{path} would replace a file of another kind. {remedy}", param, ctx)
        return path


MODEL = ModelPath(exists=True, dir_okay=False, path_type=Path)
OUTPUT_CSV = OutputFile(".csv", ".tsv", ".txt")
OUTPUT_MODEL = OutputFile(".onnx")
OUTPUT_HTML = OutputFile(".html", ".htm")
OUTPUT_VIDEO = OutputFile(".mp4", ".mov", ".mkv", ".avi")
OUTPUT_YAML = OutputFile(".yaml", ".yml")

config = click.option("--config", type=FILE, required=True, help="The line's settings.")
json_flag = click.option("--json", "as_json", is_flag=True, help="Print the result as one JSON object.")
mm_per_px = click.option("--mm-per-px", type=NumberRange(0.001, 100), metavar="X", help="One scale for the image.")
model = click.option("--model", type=MODEL, help=f"A model file, or {', '.join(SHIPPED_MODELS)}.  [default: dates]")
detector = click.option("--detector", type=FILE, help="From `sorter adapt-detector`.  [default: the shipped one]")
roi = click.option("--roi", metavar="X,Y,W,H", help="The region of interest, in pixels.  [default: the whole image]")
console = click.option("--console", is_flag=True, help="Serve the operator's console, and run until stopped.")
port = click.option("--port", type=click.IntRange(0, 65_535), default=0, help="The console's port; 0 for any.")
