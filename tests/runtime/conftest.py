import pytest

from sorter.simulator.looped_belt import LoopedBelt
from tests.runtime.line_harness import VARIETIES


@pytest.fixture(scope="session")
def belt():
    """It moves at 480 mm/s with the default `LineHarness.images_per_frame`."""
    return LoopedBelt(VARIETIES, lane_count=1, pitch_mm=110, mm_per_px=1, frame_count=120)
