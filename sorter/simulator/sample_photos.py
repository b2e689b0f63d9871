"""Writes synthetic date photos, one directory per variety, as training data for the demo model."""

from pathlib import Path

import cv2
import numpy as np
from tqdm import trange

from sorter.errors import InputError
from sorter.optics.mapping import Optics
from sorter.simulator.layout import GroundTruthFruit
from sorter.simulator.renderer import BeltRenderer, BeltSurface
from sorter.simulator.sprites import VARIETIES, render_date_sprite

MM_PER_PX = 0.25
_SIDE_PX = 320
_BELT_COLORS = ((205, 208, 208), (160, 90, 30), (150, 150, 150), (110, 150, 50))


def write_sample_photos(output_directory: Path, count_per_variety: int, seed: int) -> None:
    if output_directory.exists() and any(output_directory.iterdir()):
        raise InputError(f"{output_directory}: is not empty. Specify a new or empty directory.")
    rng = np.random.default_rng(seed)
    center_mm = MM_PER_PX * _SIDE_PX / 2
    plane_from_ray = np.array([[MM_PER_PX, 0, -center_mm], [0, MM_PER_PX, -center_mm], [0, 0, 1]])
    optics = Optics(plane_from_ray, camera_height_mm=1e6, image_size_px=(_SIDE_PX, _SIDE_PX))
    for name in VARIETIES:
        (output_directory / name).mkdir(parents=True)
        for index in trange(count_per_variety, desc=name, disable=None, leave=False):
            sprite, rotation = render_date_sprite(name, rng), np.exp(1j * rng.uniform(0, 2 * np.pi))
            layout = [GroundTruthFruit(sprite, 0, 0, 1, rotation)]
            surface = BeltSurface(_BELT_COLORS[index % len(_BELT_COLORS)])
            image = BeltRenderer(optics, layout, surface, seed=int(rng.integers(2**32))).render_image(0)
            cv2.imencode(".jpg", image)[1].tofile(output_directory / name / f"{index:04}.jpg")
