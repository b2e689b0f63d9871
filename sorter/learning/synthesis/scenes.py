"""Whole scenes: objects on a background, with their shadows, through a camera."""

from collections.abc import Callable, Sequence
from enum import Enum, auto
from typing import NamedTuple

import cv2
import numpy as np
from numpy.random import Generator

from sorter.detection.ellipse import Ellipse
from sorter.frame import Array
from sorter.learning.synthesis.background import render_background, render_belt
from sorter.learning.synthesis.camera import apply_camera
from sorter.learning.synthesis.colors import sample_surface_color
from sorter.learning.synthesis.drawing import fill_color, to_three_channels
from sorter.learning.synthesis.goods import render_flat_good, render_packet, render_part, render_stone, render_twig
from sorter.learning.synthesis.layout import Placement, get_margin_px, place_objects
from sorter.learning.synthesis.produce import render_produce
from sorter.learning.synthesis.sampling import sample_log_uniform

SCENE_PX = 256

_RENDERERS = (render_produce, render_packet, render_part, render_flat_good, render_stone, render_twig)
_RENDERER_PROBABILITIES = (0.47, 0.26, 0.08, 0.1, 0.05, 0.04)
_FAMILY_COUNT, _FAMILY_SIZE = 48, 3
_LENGTH_RANGES_PX = ((11, 24), (22, 48), (45, 95), (90, 180))
_LENGTH_PROBABILITIES = (0.17, 0.35, 0.26, 0.22)
_EMPTY_PROBABILITY = 0.05
_MIN_LENGTH_PX = 8
_MIN_DRAWING_CONTRAST = 0.3


class _Kind(Enum):
    CLUTTERED = auto()
    BELT = auto()
    DRAWING = auto()  # Flat shapes on one colour, as a scanner or a backlight shows them.


_KIND_PROBABILITIES = (0.5, 0.35, 0.15)
_PHOTO_PROBABILITIES = {_Kind.CLUTTERED: 0.2, _Kind.BELT: 0.75, _Kind.DRAWING: 0}
_BACKGROUND_RENDERERS: dict[_Kind, Callable[[Generator, int, float], Array]] = {
    _Kind.CLUTTERED: render_background,
    _Kind.BELT: render_belt,
    _Kind.DRAWING: lambda rng, size_px, _: fill_color((size_px, size_px), sample_surface_color(rng)),
}


class Scene(NamedTuple):
    image: Array
    """uint8 BGR."""
    ellipses: list[Ellipse]
    """Of each object's unoccluded part, also outside the image."""
    masks: Array
    """uint8, two channels: 1 + the index of the object at each pixel, and its coverage from 0 to 255."""


class SceneGenerator:
    """The same seed and sprites give the same scenes."""

    def __init__(self, rng: Generator, photo_sprites: Sequence[Array] = ()) -> None:
        """`photo_sprites` are uint8 cut-outs of real fruit, which then fill some of the scenes."""
        self._rng = rng
        self._photo_sprites = photo_sprites
        self._families: dict[int, list[Array]] = {}

    def render_scene(self, background: Array | None = None) -> Scene:
        """`background` is a uint8 square of SCENE_PX; without it one is drawn."""
        rng = self._rng
        object_px = sample_log_uniform(rng, *_LENGTH_RANGES_PX[rng.choice(4, p=_LENGTH_PROBABILITIES)])
        kind = _Kind.CLUTTERED if background is not None else list(_Kind)[rng.choice(3, p=_KIND_PROBABILITIES)]
        is_drawing = kind is _Kind.DRAWING
        if background is None:
            image = _BACKGROUND_RENDERERS[kind](rng, SCENE_PX, min(object_px, 130))
        else:
            image = background * np.float32(1 / 255)
        placements = []
        if rng.random() >= _EMPTY_PROBABILITY:
            placements = list(place_objects(rng, SCENE_PX, object_px, self._create_sampler(object_px, kind)))
        occlusion = 0 if is_drawing else rng.uniform(-0.3, 0.8)
        layer, indices, ellipses = _composite(placements, get_margin_px(object_px), occlusion)
        alpha, color = cv2.extractChannel(layer, 3), cv2.cvtColor(layer, cv2.COLOR_BGRA2BGR)
        if is_drawing:  # A faint flat shape is a stain.
            object_color = np.array(cv2.sumElems(color)[:3]) / max(float(alpha.sum()), 1)
            while np.abs(image[0, 0] - object_color).max() < _MIN_DRAWING_CONTRAST:
                image = fill_color(image.shape, sample_surface_color(rng))
        else:
            image *= _render_shadows(rng, alpha, object_px)
        if not is_drawing and rng.random() < 0.12:  # Steel and wet belts mirror the objects.
            image += rng.uniform(0.1, 0.4) * _shift_and_blur(rng, color, 0.25 * object_px, object_px)
        is_ideal = rng.random() < (0.5 if is_drawing else 0.05)
        max_blur_px = 0 if is_ideal else 0.9 if kind is _Kind.BELT else 0.8 + object_px / 60
        image = apply_camera(rng, image * to_three_channels(1 - alpha) + color, max_blur_px)
        return Scene(image, ellipses, cv2.merge([indices, cv2.convertScaleAbs(alpha, alpha=255)]))

    def _sample_family(self) -> list[Array]:
        """Return sprites of one type. They are reused, because they cost more than the rest of a scene."""
        rng = self._rng
        index = int(rng.integers(_FAMILY_COUNT))
        if index not in self._families:
            render, seed = _RENDERERS[rng.choice(len(_RENDERERS), p=_RENDERER_PROBABILITIES)], rng.integers(2**63)
            self._families[index] = [render(np.random.default_rng(seed), rng) for _ in range(_FAMILY_SIZE)]
        return self._families[index]

    def _create_sampler(self, object_px: float, kind: _Kind) -> Callable[[], tuple[Array, float]]:
        rng = self._rng
        if rng.random() < 0.3:
            self._families.pop(int(rng.integers(_FAMILY_COUNT)), None)
        use_photos = self._photo_sprites and rng.random() < _PHOTO_PROBABILITIES[kind]
        family = self._sample_photo_family() if use_photos else self._sample_family()
        if kind is _Kind.DRAWING:
            seed = rng.integers(2**63)
            family = [render_flat_good(np.random.default_rng(seed), rng) for _ in range(_FAMILY_SIZE)]
        foreign_probability, size_spread = (0.6 if rng.random() < 0.25 else 0.03), rng.choice([1.03, 1.25, 1.25])

        def sample_sprite() -> tuple[Array, float]:
            is_foreign = rng.random() < foreign_probability
            sprites = self._sample_family() if is_foreign else family
            factor = sample_log_uniform(rng, *((0.3, 1.3) if is_foreign else (1 / size_spread, size_spread)))
            return sprites[rng.integers(len(sprites))], max(_MIN_LENGTH_PX, object_px * factor)

        return sample_sprite

    def _sample_photo_family(self) -> list[Array]:
        rng, matrix = self._rng, np.eye(4, dtype=np.float32) / 255
        if rng.random() < 0.25:
            matrix[:3, :3] = np.eye(3)[rng.permutation(3)] * rng.uniform(0.5, 1.8, 3) / 255
        else:
            matrix[:3, :3] *= sample_log_uniform(rng, 0.6, 1.3)
        indices = rng.integers(len(self._photo_sprites), size=8).tolist()
        return [cv2.transform(self._photo_sprites[index].astype(np.float32), matrix) for index in indices]


def _composite(placements: list[Placement], margin_px: int, occlusion: float) -> tuple[Array, Array, list[Ellipse]]:
    """Return the objects as one BGRA layer, the index map and the ellipses.

    `occlusion` is the fraction of light that an object takes from a neighbour where they touch.
    """
    side_px = SCENE_PX + 2 * margin_px
    layer, indices = np.zeros((side_px, side_px, 4), np.float32), np.zeros((side_px, side_px), np.uint8)
    ellipses = []
    for placement in placements:
        sprite, x, y = placement.sprite, placement.x + margin_px, placement.y + margin_px
        window = np.s_[y : y + len(sprite), x : x + len(sprite)]
        covered = cv2.extractChannel(layer[window], 3)
        visible = 1 - covered
        light = visible * (1 - max(occlusion, 0) * cv2.blur(covered, (len(sprite) // 16 * 2 + 1,) * 2))
        sprite = sprite * cv2.merge([light, light, light, visible])
        alpha = cv2.extractChannel(sprite, 3)
        layer[window] += sprite
        ellipse = Ellipse.from_moments(cv2.moments(alpha))
        ellipses.append(ellipse._replace(x=ellipse.x + placement.x, y=ellipse.y + placement.y))
        indices[window][alpha > covered] = len(ellipses)
    scene = np.s_[margin_px:-margin_px, margin_px:-margin_px]
    return layer[scene], indices[scene], ellipses


def _shift_and_blur(rng: Generator, image: Array, distance_px: float, object_px: float) -> Array:
    shifted = cv2.warpAffine(image, np.column_stack([np.eye(2), rng.normal(0, distance_px, 2)]), image.shape[1::-1])
    kernel = (1 + 2 * round(object_px * sample_log_uniform(rng, 0.008, 0.15)),) * 2
    return cv2.blur(cv2.blur(shifted, kernel), kernel)


def _render_shadows(rng: Generator, alpha: Array, object_px: float) -> Array:
    """The fraction of light that reaches the belt, by channel."""
    transmission = np.ones_like(alpha)
    contact = [0.02] * (rng.random() < 0.55)
    for distance in contact + [rng.uniform(0.03, 0.25)] * rng.choice(3, p=[0.22, 0.6, 0.18]):
        transmission *= 1 - rng.uniform(0.1, 0.8) * _shift_and_blur(rng, alpha, distance * object_px, object_px)
    return cv2.merge([1 - (1 - transmission) * tint for tint in rng.uniform(0.9, 1.05, 3).tolist()])
