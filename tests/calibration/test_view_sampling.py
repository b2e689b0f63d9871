import logging

import cv2
import numpy as np
import pytest

from sorter.calibration.target import CalibrationTarget
from sorter.calibration.view_sampling import find_stationary_view, select_views
from sorter.errors import InputError
from sorter.frame import Frame
from sorter.simulator.optics import make_simulated_optics
from sorter.simulator.target_renderer import TargetRenderer


def make_frames(images):
    return (Frame(index, index / 30, image) for index, image in enumerate(images))


def test_sharpest_stationary_frame_is_selected_per_position(target_photos):
    images = []
    for view in target_photos[0][:4]:
        images += [cv2.blur(view, (9, 1)), np.roll(view, 8, axis=1), view, view, cv2.GaussianBlur(view, (0, 0), 1.5)]
    selected = select_views(CalibrationTarget.from_spec(), make_frames(images), "clip")
    assert [view.name for view in selected] == [f"clip, frame {index}" for index in (3, 8, 13, 18)]


def test_live_selection_logs_hints_and_stops_when_sufficient(caplog):
    renderer = TargetRenderer(make_simulated_optics(), CalibrationTarget.from_spec(), seed=0)
    untilted = (
        renderer.render_handheld((x, y), (0, 0), rotation_deg)
        for rotation_deg in (0, 30)
        for x in (-1, 0, 1)
        for y in (-1, 1)
    )
    tilted = (
        renderer.render_handheld((0, 0), (x, 0), rotation_deg) for x, rotation_deg in ((35, 60), (-35, 90), (0, 120))
    )
    frames = make_frames([*untilted, *tilted])
    with caplog.at_level(logging.INFO):
        selected = select_views(CalibrationTarget.from_spec(), frames, "camera", stop_when_sufficient=True)
    assert "bottom right" in caplog.messages[0]
    assert "Tilt the target" in caplog.messages[-1]
    assert len(selected) >= 13
    assert next(frames, None) is not None


def test_long_video_yields_at_most_30_diverse_views():
    renderer = TargetRenderer(make_simulated_optics((640, 480), focal_px=750), CalibrationTarget.from_spec(), seed=0)
    images = (
        renderer.render_handheld((x, 0), (0, 0), rotation_deg) for x in (-1, 0, 1) for rotation_deg in range(0, 360, 24)
    )
    selected = select_views(CalibrationTarget.from_spec(), make_frames(images), "clip")
    assert len(selected) == 30
    assert np.ptp([view.corners_px[:, 0].mean() for view in selected]) > 200


def test_belt_view_requires_stationary_target(target_photos):
    belt_view = target_photos[1]
    moving = [np.roll(belt_view, shift, axis=1) for shift in (9, 6, 3, 0)]
    assert (
        find_stationary_view(CalibrationTarget.from_spec(), make_frames([*moving, belt_view]), "clip").name
        == "clip, frame 4"
    )
    with pytest.raises(InputError, match="never shows the target at rest"):
        find_stationary_view(CalibrationTarget.from_spec(), make_frames(moving), "clip")


@pytest.mark.parametrize(("blur_px", "message"), [(9, "only blurred"), (200, "never shows the target")])
def test_blurred_video_raises_input_error(target_photos, blur_px, message):
    with pytest.raises(InputError, match=message):
        select_views(CalibrationTarget.from_spec(), make_frames([cv2.blur(target_photos[1], (blur_px, 1))]), "clip")
