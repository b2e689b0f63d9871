"""The geometry of the printed calibration pattern, and the parser of `--target`."""

import re
from dataclasses import dataclass, replace

import cv2
import numpy as np

from sorter.errors import InputError
from sorter.frame import Array
from sorter.settings.reader import suggest_name

DEFAULT_TARGET_SPEC = "charuco:9x7:24:18:DICT_5X5_100"

_NUMBER = r"(\d{1,4}(?:[.,]\d+)?)"
_SPEC_PATTERN = re.compile(rf"(?i)(charuco|chessboard):(\d{{1,2}})[x×](\d{{1,2}}):{_NUMBER}(?::{_NUMBER}:(\w+))?")
_DICTIONARY_NAMES = sorted({name.upper() for name in dir(cv2.aruco) if name.startswith("DICT_")})
_MAX_ASPECT_ERROR = 0.03  # Printers stretch one axis by at most 1%.
_MAX_PRINT_SCALE = 1.5  # A4 enlarged to A3 is 1.41.


@dataclass(frozen=True)
class CalibrationTarget:
    """A ChArUco board, or a chessboard if it has no dictionary. Board coordinates are mm from its top left."""

    column_count: int
    row_count: int
    square_mm: float
    marker_mm: float = 0
    dictionary_name: str | None = None
    printed_mm: tuple[float, float] | None = None
    """The pattern's width and height as measured on the print."""
    thickness_mm: float = 0

    @classmethod
    def from_spec(cls, spec: str | None = None) -> "CalibrationTarget":
        spec = DEFAULT_TARGET_SPEC if spec is None else spec
        match = _SPEC_PATTERN.fullmatch(spec.strip())
        if not match or (match[1].lower() == "charuco") != bool(match[6]):
            raise InputError(
                f"--target {spec}: is not understood. Count squares and give sizes in mm, "
                f"as in {DEFAULT_TARGET_SPEC} (square, then marker) or chessboard:10x7:25."
            )
        square_mm, marker_mm = (float((text or "0").replace(",", ".")) for text in (match[4], match[5]))
        target = cls(int(match[2]), int(match[3]), square_mm, marker_mm, match[6] and match[6].upper())
        if error_message := target._find_validation_error():
            raise InputError(f"--target {spec}: {error_message}")
        return target

    def with_printed_size(self, printed_mm: tuple[float, float] | None, thickness_mm: float) -> "CalibrationTarget":
        target = replace(self, printed_mm=printed_mm, thickness_mm=thickness_mm)
        scale_x, scale_y = target.pitch_mm / self.square_mm
        if abs(scale_x / scale_y - 1) > _MAX_ASPECT_ERROR or not 1 / _MAX_PRINT_SCALE < scale_x < _MAX_PRINT_SCALE:
            raise InputError(
                f"--printed-mm {target.size_mm[0]:g} {target.size_mm[1]:g}: is far from this target's "
                f"{self.column_count * self.square_mm:g} by {self.row_count * self.square_mm:g} mm. "
                f"Measure across all {self.column_count} squares, then down all {self.row_count}, and check --target."
            )
        return target

    @property
    def spec(self) -> str:
        grid_spec = f"{self.column_count}x{self.row_count}:{self.square_mm:g}"
        if self.dictionary_name:
            return f"charuco:{grid_spec}:{self.marker_mm:g}:{self.dictionary_name}"
        return f"chessboard:{grid_spec}"

    @property
    def size_mm(self) -> Array:
        return np.array(self.printed_mm or (self.column_count * self.square_mm, self.row_count * self.square_mm), float)

    @property
    def pitch_mm(self) -> Array:
        return self.size_mm / (self.column_count, self.row_count)

    @property
    def corners_mm(self) -> Array:
        """The inner corners in row-major order. A corner's index is its id."""
        rows, columns = np.mgrid[1 : self.row_count, 1 : self.column_count]
        return np.column_stack([columns.ravel(), rows.ravel()]) * self.pitch_mm

    @property
    def marker_margin_squares(self) -> float:
        """The width of the uniform border between a square's edge and its marker, in squares."""
        return min((1 - self.marker_mm / self.square_mm) / 2, 0.2)

    def get_aruco_dictionary(self) -> cv2.aruco.Dictionary:
        return cv2.aruco.getPredefinedDictionary(getattr(cv2.aruco, str(self.dictionary_name)))

    def build_charuco_board(self, legacy: bool = False) -> cv2.aruco.CharucoBoard:
        size = (self.column_count, self.row_count)
        board = cv2.aruco.CharucoBoard(size, self.square_mm, self.marker_mm, self.get_aruco_dictionary())
        board.setLegacyPattern(legacy)
        return board

    def _find_validation_error(self) -> str | None:
        if min(self.column_count, self.row_count) < 4:
            return "has too few squares. Use a board with at least 4 each way."
        if self.square_mm < 1:
            return "has squares under 1 mm. Give the sizes in mm, not metres."
        if self.dictionary_name is None:
            return None
        if self.dictionary_name not in _DICTIONARY_NAMES:
            return f"names an unknown dictionary. {suggest_name(self.dictionary_name, _DICTIONARY_NAMES)}"
        if not 0.2 <= self.marker_mm / self.square_mm <= 0.9:
            return "needs a marker of 20 to 90% of the square. Give the square's side first, then the marker's."
        if len(self.get_aruco_dictionary().bytesList) < (self.column_count * self.row_count + 1) // 2:
            return f"needs more markers than {self.dictionary_name} holds. Name a larger dictionary."
        return None
