"""The BELT_DIRECTION alarm, from rendered frames through SortingPipeline."""

from contextlib import closing

import numpy as np

from sorter.alarms import AlarmCode
from sorter.classification.metadata import get_shipped_model_path
from sorter.runtime.pipeline import SortingPipeline
from sorter.runtime.resources import open_resources
from sorter.runtime.throughput_monitor import ThroughputMonitor
from sorter.settings.belt import BeltSettings
from sorter.settings.line import LineSettings
from tests.synthetic_video import SyntheticVideo, make_layout


def collect_alarms(direction, steps_mm):
    """Return the active alarms after each frame. A positive step moves the belt to the right."""
    video = SyntheticVideo(make_layout(1, (-200, 1100)), np.cumsum(steps_mm))
    belt, model_path = BeltSettings(direction=direction), get_shipped_model_path("drawn")
    settings = LineSettings(mm_per_px=0.417, belt=belt, model=model_path, backend="onnxruntime")
    alarms_per_frame = []
    with (
        open_resources(settings) as resources,
        closing(SortingPipeline(resources, None, ThroughputMonitor(np.inf))) as pipeline,
    ):
        for frame in video.generate_frames():
            pipeline.process_frame(frame, frame.host_s)
            alarms_per_frame.append(list(filter(None, pipeline.alarms)))
    return alarms_per_frame


def test_belt_running_against_direction_raises_alarm_until_it_runs_forwards():
    alarms_per_frame = collect_alarms("left", [*[20] * 35, *np.linspace(20, -20, 8), *[-20] * 8])
    assert not any(alarms_per_frame[:20])
    assert all(alarms_per_frame[32:40])
    [alarm] = alarms_per_frame[35]
    assert alarm.code is AlarmCode.BELT_DIRECTION and alarm.is_fault
    assert "direction: left" in alarm.message
    assert alarms_per_frame[-1] == []


def test_short_roll_back_at_stop_raises_no_alarm():
    assert not any(collect_alarms("right", [*[20] * 30, *np.linspace(20, -8, 8), *[-8] * 10, *[0] * 5]))
