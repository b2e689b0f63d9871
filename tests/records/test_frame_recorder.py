import threading
from contextlib import closing

import numpy as np
import pytest

from sorter.alarms import AlarmCode
from sorter.capture.recording import EncodedFrame, FrameAction, RecordingWriter
from sorter.frame import Frame
from sorter.records import frame_recorder
from sorter.records.frame_recorder import FrameRecorder
from sorter.settings.service import RecordsSettings
from sorter.workers import WorkerRole, find_worker_alarm
from tests.service.service_process import read_csv_rows, wait_until


def open_recorder(directory):
    return closing(FrameRecorder(RecordsSettings(), None, directory))


def add_frame(recorder, index, action=FrameAction.PROCESS):
    frame = Frame(index=index, host_s=index / 30, image=np.zeros((32, 32, 3), np.uint8))
    recorder.add_frame(frame, 0, action, {})


@pytest.mark.parametrize(("owner", "method_name"), [(EncodedFrame, "from_frame"), (RecordingWriter, "write_frame")])
def test_unexpected_exception_is_worker_failure(tmp_path, monkeypatch, owner, method_name):
    monkeypatch.setattr(owner, method_name, lambda *_: 1 / 0)
    with open_recorder(tmp_path / "recording") as recorder:
        add_frame(recorder, 0)
    assert "ZeroDivisionError" in find_worker_alarm(recorder.workers).message


def test_low_disk_space_sets_recording_alarm(tmp_path, monkeypatch):
    monkeypatch.setattr(frame_recorder, "MIN_FREE_DISK_BYTES", 1e30)
    with open_recorder(tmp_path / "recording") as recorder:
        add_frame(recorder, 0)
    assert recorder.alarm.code is AlarmCode.RECORDING
    assert find_worker_alarm(recorder.workers) is None


def test_full_queue_drops_frame_and_defers_its_reset(tmp_path, monkeypatch):
    monkeypatch.setattr(WorkerRole.FRAME_ENCODING, "queue_size", 2)
    resume_event = threading.Event()
    with open_recorder(tmp_path / "recording") as recorder:
        recorder.workers[0].submit(resume_event.wait)
        add_frame(recorder, 0)
        add_frame(recorder, 1, FrameAction.RESET)
        resume_event.set()
        wait_until(lambda: not recorder._backlog)
        add_frame(recorder, 2)
    assert recorder.dropped_frame_count == 1
    actions = [FrameAction(row["use"]) for row in read_csv_rows(tmp_path / "recording/frames.csv")]
    assert actions == [FrameAction.PROCESS, FrameAction.RESET]
