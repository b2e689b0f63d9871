"""Renders photos of the calibration target through known optics."""

import cv2
import numpy as np

from sorter.calibration.target import CalibrationTarget
from sorter.frame import Array, BgrImage
from sorter.optics.mapping import Optics

_PAPER_LEVEL, _INK_LEVEL, _BACKGROUND_LEVEL = 225, 25, 110
_SQUARE_TEXELS = 168  # Makes the default marker's margin and its seven cells whole numbers of texels.
_RAY_STEP_PX = 4

# (position in the image from -1 to 1, tilt about x and y in degrees)
_CORNER_POSES = (((-1, -1), (-22, 18)), ((1, 1), (-20, -20)), ((1, -1), (22, 20)), ((-1, 1), (24, -16)))
_EDGE_POSES = (((0, -1), (30, 0)), ((0, 1), (-30, 0)), ((-1, 0), (0, -30)), ((1, 0), (0, 30)))


class TargetRenderer:
    """Renders the target in any pose. `pattern` replaces the whole printed pattern."""

    def __init__(self, optics: Optics, target: CalibrationTarget, seed: int, pattern: Array | None = None) -> None:
        if optics.image_size_px is None:
            raise ValueError("TargetRenderer requires optics.image_size_px.")
        self._optics, self._target, self._size_px = optics, target, optics.image_size_px
        self._rng = np.random.default_rng(seed)
        self._lens = Optics(np.eye(3), optics.camera_matrix, optics.distortion)
        self._rays = self._compute_pixel_rays()
        pattern = _render_pattern(target) if pattern is None else pattern
        self._texels_per_mm = np.array(pattern.shape[::-1]) / target.size_mm
        margin = round(pattern.shape[1] / target.column_count / 2)
        texture = np.pad(pattern, margin, constant_values=255)
        self._texture = cv2.convertScaleAbs(texture, alpha=(_PAPER_LEVEL - _INK_LEVEL) / 255, beta=_INK_LEVEL)
        self._noise = self._rng.integers(0, 6, (self._size_px[1] + 64, self._size_px[0]), np.uint8)

    def render_handheld(
        self, position: tuple[float, float], tilt_deg: tuple[float, float], rotation_deg: float = 0
    ) -> BgrImage:
        """The target fills about half the image. A chessboard is smaller, because its detector needs all of it."""
        size_px = np.array(self._size_px)
        size_fraction, max_offset = (0.7, 0.27) if self._target.dictionary_name else (0.42, 0.2)
        board_px = size_fraction * np.sqrt(size_px.prod() / self._target.size_mm.prod()) * self._target.size_mm
        distance_mm = self._optics.camera_matrix[0, 0] * self._target.size_mm[0] / board_px[0]
        ray = self._lens.project_to_plane(size_px * (0.5 + max_offset * np.array(position)))[0]
        rotation = cv2.Rodrigues(np.radians([*tilt_deg, 0.0]))[0] @ _make_z_rotation(rotation_deg)
        return self._render_pose(np.linalg.inv(np.column_stack([rotation[:, :2], np.append(ray, 1) * distance_mm])))

    def render_on_belt(self, shift_mm: tuple[float, float] = (0, 0), rotation_deg: float = 0) -> BgrImage:
        """The target lies on the belt, `shift_mm` from the image center."""
        center_mm = self._optics.project_to_plane(np.array(self._size_px) / 2)[0] + shift_mm
        parallax = float(self._optics.compute_parallax_factor(self._target.thickness_mm))
        board_from_plane = np.array([[parallax, 0, -center_mm[0]], [0, parallax, -center_mm[1]], [0, 0, 1]])
        return self._render_pose(_make_z_rotation(-rotation_deg) @ board_from_plane @ self._optics.plane_from_ray)

    def render_standard_poses(self) -> list[BgrImage]:
        """Return eight handheld views that cover the corners and edges of the image."""
        jitter = self._rng.uniform
        return [
            self.render_handheld(position, (x + jitter(-4, 4), y + jitter(-4, 4)), jitter(-12, 12))
            for position, (x, y) in _CORNER_POSES + _EDGE_POSES
        ]

    def _render_pose(self, board_from_ray: Array) -> BgrImage:
        """`board_from_ray` maps rays to mm from the board center."""
        (scale_x, scale_y), (width, height) = self._texels_per_mm, self._texture.shape[::-1]
        texel_from_board = np.array([[scale_x, 0, (width - 1) / 2], [0, scale_y, (height - 1) / 2], [0, 0, 1]])
        texels = cv2.perspectiveTransform(self._rays, texel_from_board @ board_from_ray)
        row, column = len(texels) // 2, texels.shape[1] // 2
        texels_per_px = float(np.linalg.norm(texels[row, column + 1] - texels[row, column]))
        # The blur models integration over the pixel area and prevents aliasing.
        texture = cv2.GaussianBlur(self._texture, (0, 0), 0.7 * texels_per_px)
        gray = cv2.remap(texture, texels[..., 0], texels[..., 1], cv2.INTER_LINEAR, borderValue=(_BACKGROUND_LEVEL,))
        gray += self._noise[self._rng.integers(64) :][: len(gray)]
        return cv2.merge([cv2.convertScaleAbs(gray, alpha=1 / gain) for gain in self._optics.color_gains])

    def _compute_pixel_rays(self) -> Array:
        """Interpolate the rays from a coarse grid, because undistortion is slow."""
        width, height = self._size_px
        x, y = ((np.arange(-1, side // _RAY_STEP_PX + 2) + 0.5) * _RAY_STEP_PX - 0.5 for side in self._size_px)
        coarse = self._lens.project_to_plane(np.dstack(np.meshgrid(x, y))).reshape(len(y), len(x), 2).astype(np.float32)
        fine = cv2.resize(coarse, None, fx=_RAY_STEP_PX, fy=_RAY_STEP_PX, interpolation=cv2.INTER_LINEAR)
        return fine[_RAY_STEP_PX:, _RAY_STEP_PX:][:height, :width].copy()


def render_target_photos(
    optics: Optics, seed: int, target: CalibrationTarget | None = None
) -> tuple[list[BgrImage], BgrImage]:
    """Return (handheld views, view of the target on the belt)."""
    renderer = TargetRenderer(optics, target or CalibrationTarget.from_spec(), seed)
    return renderer.render_standard_poses(), renderer.render_on_belt(rotation_deg=3)


def _render_pattern(target: CalibrationTarget) -> Array:
    if target.dictionary_name:
        size_texels = (target.column_count * _SQUARE_TEXELS, target.row_count * _SQUARE_TEXELS)
        return target.build_charuco_board().generateImage(size_texels)
    squares = np.indices((target.row_count, target.column_count)).sum(axis=0) % 2 * 255
    return np.kron(squares, np.ones((_SQUARE_TEXELS, _SQUARE_TEXELS))).astype(np.uint8)


def _make_z_rotation(degrees: float) -> Array:
    return cv2.Rodrigues(np.radians([0.0, 0.0, degrees]))[0]
