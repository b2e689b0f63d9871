"""Draws a spheroid that rotates about its long axis while it crosses the image, as on a roller conveyor."""

import cv2
import numpy as np

from sorter.frame import Frame
from tests.fake_skin_model import DEFECT_BGR

MM_PER_PX, STEP_PX, IMAGE_SHAPE = 0.4, 20, (128, 800, 3)
_HALF_WIDTH_PX, _HALF_LENGTH_PX = 28, 52


def generate_frames(step_deg, defect_deg=None, flicker=0.0, has_gloss=False, seed=0):
    """The fruit rotates by `step_deg` per frame. The defect faces the camera `defect_deg` before the counting line."""
    rng = np.random.default_rng(seed)
    wrinkles = cv2.GaussianBlur(rng.standard_normal((128, 180), np.float32), (0, 0), sigmaX=2, sigmaY=5)
    skin = (1 - 0.14 * abs(wrinkles / wrinkles.std()).clip(0, 2))[..., None] * np.array((42, 92, 158), np.float32)
    if defect_deg is not None:
        cv2.circle(skin, (round(defect_deg / 2), 64), 7, DEFECT_BGR, cv2.FILLED)
    y, x = np.indices(IMAGE_SHAPE[:2], np.float32)
    along = (y - IMAGE_SHAPE[0] / 2) / _HALF_LENGTH_PX
    for index, offset_px in enumerate(range(-445, 50, STEP_PX)):
        across = (x - IMAGE_SHAPE[1] / 2 - offset_px) / _HALF_WIDTH_PX
        depth = np.sqrt((1 - across**2 - along**2).clip(0))
        longitude_deg = np.degrees(np.arctan2(across, depth)) - step_deg * offset_px / STEP_PX
        fruit = cv2.remap(skin, longitude_deg / 2, 64 + 60 * along, cv2.INTER_LINEAR, borderMode=cv2.BORDER_WRAP)
        fruit *= (0.7 + 0.35 * depth)[..., None]
        if has_gloss:  # The lamp's reflection moves as the fruit passes under it.
            fruit += 150 * np.exp(-((across + offset_px / 800) ** 2 + along**2) / 0.03)[..., None]
        image = np.where(depth[..., None] > 0, fruit, np.float32(205)) * (1 + flicker * rng.uniform(-1, 1))
        yield Frame(index, index / 30, cv2.GaussianBlur(image, (0, 0), 0.7).clip(0, 255).astype(np.uint8))
