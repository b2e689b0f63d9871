from types import SimpleNamespace

import numpy as np
import pytest

from sorter.errors import InputError
from sorter.records.annotated_video import open_video_writer


def test_full_disk_preserves_existing_video(tmp_path, monkeypatch):
    (path := tmp_path / "annotated.mp4").write_text("previous content")
    image = np.zeros((64, 64, 3), np.uint8)
    monkeypatch.setattr("shutil.disk_usage", lambda path: SimpleNamespace(free=0))
    with pytest.raises(InputError, match="disk is full"), open_video_writer(path, 30, image) as writer:
        writer.write(image)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["previous content"]
