"""How apparent speed varies over an image that no calibration rectifies."""

import numpy as np

from sorter.frame import Array

_RIDGE = 0.02
_FORGETTING = 0.98  # Per keyframe.
_MAX_LOG_RATIO = 1.0  # An object that differs more from the others is no sample of the belt.


class PerspectiveModel:
    """Displacement at a position ÷ displacement at the centre = exp(a·x + b·y), with complex a and b.

    The fit is recursive least squares on objects that are seen to move at the same time.
    """

    def __init__(self, center_mm: complex, extent_mm: float) -> None:
        self._center_mm, self._extent_mm = center_mm, extent_mm
        self._normal_matrix, self._moments = np.zeros((2, 2)), np.zeros(2, complex)
        self._slopes = np.zeros(2, complex)

    def get_displacement_ratios(self, positions_mm: Array) -> Array:
        return np.exp(self._normalize(positions_mm) @ self._slopes)

    def add_samples(self, positions_mm: Array, displacements_mm: Array, belt_displacement_mm: complex) -> None:
        log_ratios = np.log(displacements_mm / belt_displacement_mm + 1e-9)
        is_inlier = abs(log_ratios) < _MAX_LOG_RATIO
        if is_inlier.sum() < 2:
            return
        offsets = self._normalize(positions_mm[is_inlier])
        offsets -= offsets.mean(axis=0)
        self._normal_matrix = _FORGETTING * self._normal_matrix + offsets.T @ offsets
        self._moments = _FORGETTING * self._moments + offsets.T @ log_ratios[is_inlier]
        self._slopes = np.linalg.solve(self._normal_matrix + _RIDGE * np.eye(2), self._moments)

    def _normalize(self, positions_mm: Array) -> Array:
        return ((positions_mm - self._center_mm) / self._extent_mm).view(np.float64).reshape(-1, 2).clip(-1, 1)
