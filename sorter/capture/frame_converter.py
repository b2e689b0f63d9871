"""Conversion of a decoded frame: display orientation, square pixels, deinterlacing and HDR to SDR."""

from fractions import Fraction
from functools import cache, lru_cache

import av
import numpy as np
from av.filter import Graph
from av.video.reformatter import ColorRange

from sorter.frame import Array, FrameImage, PlanarImage

# The luma weights (Kr, Kb) of BT.709 and BT.2020, by FFmpeg's colorspace number. Any other is treated as BT.601.
_LUMA_WEIGHTS = {1: (0.2126, 0.0722), 9: (0.2627, 0.0593), 10: (0.2627, 0.0593)}
_BT_601_LUMA_WEIGHTS = (0.299, 0.114)
_HDR_TRANSFER_CURVES = (16, 18)  # FFmpeg's numbers for PQ and HLG, which phones use by default.
_MAX_PIXEL_ASPECT = 4  # A larger ratio indicates an invalid header.


class FrameConverter:
    """Converts the frames of one video. 8-bit 4:2:0 frames are not copied unless they must be rotated."""

    def __init__(self, first_frame: av.VideoFrame, pixel_aspect: float) -> None:
        is_anamorphic = 1.005 < max(pixel_aspect, 1 / pixel_aspect) <= _MAX_PIXEL_ASPECT
        self._x_scale = pixel_aspect if is_anamorphic else None
        matrix = first_frame.side_data.get("DISPLAYMATRIX")
        # The pixel (x, y) is shown at (ax + cy, bx + dy).
        a, b, _, c, d = np.frombuffer(matrix, np.int32)[:5].tolist() if matrix else (1, 0, 0, 0, 1)
        self._transposed = abs(b) > abs(a)
        axis_scales = (b, c) if self._transposed else (d, a)
        self._flipped_axes = tuple(axis for axis, scale in enumerate(axis_scales) if scale < 0)
        self._get_filter_graph = lru_cache(maxsize=2)(_build_filter_graph)

    def convert_frame(self, frame: av.VideoFrame) -> FrameImage:
        hdr = frame.color_trc in _HDR_TRANSFER_CURVES
        if self._x_scale or hdr or frame.interlaced_frame:
            size_px = (frame.width, frame.height)
            graph = self._get_filter_graph(size_px, frame.format.name, self._x_scale, hdr, frame.interlaced_frame)
            graph.vpush(frame)
            frame = graph.vpull()
        if frame.format.name not in ("yuv420p", "yuvj420p"):
            return self._apply_orientation(frame.to_ndarray(format="bgr24"))
        planes = (np.asarray(plane).reshape(-1, plane.line_size)[:, : plane.width] for plane in frame.planes)
        luma, blue, red = map(self._apply_orientation, planes)
        bgr_matrix = _compute_bgr_matrix(frame.colorspace, frame.color_range == ColorRange.JPEG)
        return PlanarImage(luma, (blue, red), bgr_matrix)

    def _apply_orientation(self, image: Array) -> Array:
        if not (self._transposed or self._flipped_axes):
            return image
        return np.ascontiguousarray(np.flip(image.swapaxes(0, 1) if self._transposed else image, self._flipped_axes))


def _build_filter_graph(
    size_px: tuple[int, int], pix_fmt: str, x_scale: float | None, hdr: bool, interlaced: bool
) -> Graph:
    (width, height), graph = size_px, Graph()
    scale = f"{2 * round(width * x_scale / 2) if x_scale else width}:{height}"
    scale += ":in_chroma_loc=center"  # As in `PlanarImage`, so that both paths give the same colours.
    graph.link_nodes(
        graph.add_buffer(width=width, height=height, format=av.VideoFormat(pix_fmt), time_base=Fraction(1)),
        graph.add("field" if interlaced else "null"),  # The other field is half a frame interval later.
        graph.add("scale", f"{scale}:out_transfer=bt709:out_primaries=bt709" if hdr else scale),
        graph.add("format", "bgr24"),
        graph.add("buffersink"),
    ).configure()
    return graph


@cache
def _compute_bgr_matrix(colorspace: int, full_range: bool) -> Array:
    red, blue = _LUMA_WEIGHTS.get(colorspace, _BT_601_LUMA_WEIGHTS)
    luma = np.array([blue, 1 - red - blue, red])
    from_bgr = np.array([luma, ([1, 0, 0] - luma) / (2 - 2 * blue), ([0, 0, 1] - luma) / (2 - 2 * red)])
    black, ranges = (0, [255, 255, 255]) if full_range else (16, [219, 224, 224])
    linear = np.linalg.inv(from_bgr) * 255 / ranges
    return np.column_stack([linear, -linear @ [black, 128, 128]]).astype(np.float32)
