"""The line's measurement and classification, applied to photos."""

import logging
import os
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import batched
from pathlib import Path
from typing import Any

import cv2
from tqdm import tqdm

from sorter.capture.photos import read_photo
from sorter.errors import InputError
from sorter.fruit import FruitMeasurement
from sorter.measurement.photo import measure_photo
from sorter.measurement.quantization import compute_quantization_scores
from sorter.measures import compute_measures
from sorter.records.csv_writer import CsvWriter, make_attributes_row
from sorter.runtime.prefetch import prefetch
from sorter.runtime.resources import LineResources

log = logging.getLogger(__name__)

_BATCH_SIZE = 8
_MAX_WORKER_COUNT = 4  # The one classifying thread cannot keep up with more.


def measure_photos(
    paths: Sequence[Path], resources: LineResources, writer: CsvWriter, color_count: int | None = None
) -> dict[str, Any]:
    """With `color_count`, each row also has the fruit's quantization scores."""
    start_s, fruit_count, recipe = time.monotonic(), 0, resources.recipe
    cv2.setNumThreads(1)
    worker_count = min(len(os.sched_getaffinity(0)), _MAX_WORKER_COUNT)
    with (
        ThreadPoolExecutor(worker_count, "measuring") as executor,
        tqdm(total=len(paths), unit="photo", disable=None, leave=False) as progress,
    ):
        measure_batch = partial(_measure_batch, resources)
        for batch in prefetch(executor, measure_batch, batched(paths, _BATCH_SIZE), 2 * worker_count):
            objects = [(path, measurement) for path, measurements in batch for measurement in measurements]
            all_attributes = resources.compute_attributes([(measurement,) for _, measurement in objects])
            for (path, measurement), attributes in zip(objects, all_attributes, strict=True):
                fruit_count += 1
                scores = compute_quantization_scores(measurement, color_count) if color_count else {}
                row = {"id": fruit_count, "file": str(path), **make_attributes_row(attributes), **scores}
                choice = recipe.choose_outlet(compute_measures(attributes), attributes.prediction, attributes.traits)
                writer.write_row(row | {"outcome": choice.outcome.value})
            for path in (path for path, measurements in batch if not measurements):
                log.warning("%s: no fruit found", path)
            progress.update(len(batch))
    elapsed_s = time.monotonic() - start_s
    rates = {"images_per_s": round(len(paths) / elapsed_s, 1), "fruit_per_s": round(fruit_count / elapsed_s, 1)}
    return {"photos": len(paths), "fruit": fruit_count, **rates}


def _measure_batch(resources: LineResources, paths: Sequence[Path]) -> list[tuple[Path, list[FruitMeasurement]]]:
    results = []
    for path in paths:
        image = read_photo(path)
        try:
            resources.optics.require_image_size(image.shape[1], image.shape[0])
        except InputError as error:
            raise InputError(f"{path}: {error}") from error
        results.append((path, measure_photo(resources.detector, image, resources.optics, resources.settings.belt)))
    return results
