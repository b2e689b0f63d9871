"""Train detector.zip on synthetic scenes, on a GPU if there is one. It needs the `train` extra and Hugging Face.

python engines/detector.py data/dates9/train
"""

import logging
from collections.abc import Iterator
from pathlib import Path

import click
from numpy.random import Generator

from sorter.capture.photos import list_photos, read_photo
from sorter.cli import options
from sorter.learning.detector.export import export_networks
from sorter.learning.detector.networks import BACKBONE, Networks
from sorter.learning.detector.training import TrainingConfig, train_networks
from sorter.learning.synthesis.produce import extract_date_sprites
from sorter.learning.synthesis.scenes import Scene, SceneGenerator

CREDIT = (
    f"Backbone: timm/{BACKBONE} by Ross Wightman, Apache-2.0. "
    "Dates: W. Alhamdan and J. Howe (2021), Date Fruit Image Dataset in Controlled Environment."
)


@click.command()
@click.argument("photos", type=options.DIRECTORY)
@click.option("--steps", default=10_000, show_default=True)
@click.option("--batch-size", default=128, show_default=True)
@click.option("--buffer-capacity", default=20_000, show_default=True, help="Scenes in memory, at 0.33 MB each.")
@click.option("--out", type=options.OutputFile(".zip"), default=Path(__file__).with_suffix(".zip"))
def main(photos: Path, steps: int, batch_size: int, buffer_capacity: int, out: Path) -> None:
    """PHOTOS holds studio photos of single dates."""
    logging.basicConfig(level=logging.INFO, format="%(message)s")
    sprites = extract_date_sprites(map(read_photo, list_photos([photos])))

    def generate_scenes(rng: Generator) -> Iterator[Scene]:
        generator = SceneGenerator(rng, sprites)
        while True:
            yield generator.render_scene()

    networks, config = Networks(pretrained=True), TrainingConfig(3e-3, batch_size, buffer_capacity)
    train_networks(networks, generate_scenes, config, ((step + 0.5) / steps for step in range(steps)))
    export_networks(networks, {"credit": CREDIT, "steps": steps, "batch_size": batch_size}).write(out)


if __name__ == "__main__":
    main()
