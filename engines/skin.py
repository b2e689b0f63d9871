"""Train skin.onnx, on which `sorter teach` builds a lot's model. It needs the `train` extra, and can use a GPU."""

import logging
from pathlib import Path

import click

from sorter.capture.photos import list_photos, read_photo
from sorter.cli import options
from sorter.learning.skin.export import export_skin_graph
from sorter.learning.skin.pretraining import train_skin_network
from sorter.learning.synthesis.produce import extract_date_sprites


@click.command()
@click.argument("photos", type=options.DIRECTORY)
@click.option("--steps", "step_count", default=5000, show_default=True)
@click.option("--batch-size", default=16, show_default=True)
@click.option("--out", "output_path", type=options.OUTPUT_MODEL, default=Path(__file__).with_suffix(".onnx"))
def main(photos: Path, step_count: int, batch_size: int, output_path: Path) -> None:
    """PHOTOS holds studio photos of single dates."""
    logging.basicConfig(level=logging.INFO, format="%(message)s")
    sprites = extract_date_sprites(map(read_photo, list_photos([photos])))
    network = train_skin_network(sprites, batch_size, ((step + 0.5) / step_count for step in range(step_count)))
    output_path.write_bytes(export_skin_graph(network))


if __name__ == "__main__":
    main()
