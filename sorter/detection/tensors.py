"""The inputs and outputs of the two networks, which training and inference share."""

IMAGE_INPUT = "image"
"""Both networks' input: uint8, batch × rows × columns × (blue, green, red)."""

MAPS_OUTPUT = "maps"
"""The detector's output, one cell per STRIDE_PX pixels, with six channels: the centre's logit; the offset to the
centre in radii (x, y); log(radius in cells); log(major ÷ minor) ÷ 2 times the cosine and the sine of twice the angle.
"""
STRIDE_PX = 4
SIDE_MULTIPLE_PX = 32

MASK_OUTPUT = "mask"
"""The segmenter's first output: per crop pixel, the logit of the central object's coverage."""
SCORE_OUTPUT = "score"
"""The segmenter's second output: the probability that the crop's ellipse is exactly one whole object."""
CROP_COLUMNS, CROP_ROWS = 128, 96
CROP_MARGIN = 1.35
"""The crop's extent ÷ the ellipse's. The major axis lies along x."""
MAX_CROP_ASPECT = 2.5
