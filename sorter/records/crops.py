"""A replay's fruit as a directory of samples."""

from collections.abc import Callable
from pathlib import Path

from sorter.capture.samples import save_sample
from sorter.decision.weight import normalize_variety_name
from sorter.errors import InputError
from sorter.fruit import Outcome
from sorter.records.outcome_tracker import FruitRecord


def make_crop_saver(output_directory: Path) -> Callable[[FruitRecord], None]:
    """File names hold the fruit id and the predicted class, which speeds up manual labeling."""
    output_directory.mkdir(parents=True, exist_ok=True)
    if any(output_directory.iterdir()):  # Teaching would mix its contents, subdirectories included, with the crops.
        raise InputError(f"--crops {output_directory}: is not empty. Name a new directory.")

    def save_crop(record: FruitRecord) -> None:
        if record.attributes and record.fruit.exclusion_reason not in (Outcome.CUT_OFF, Outcome.MERGED):
            name = f"{record.fruit.id:06}-{normalize_variety_name(record.attributes.prediction.variety)[:40]}.png"
            save_sample(record.fruit.measurement, output_directory / name)

    return save_crop
