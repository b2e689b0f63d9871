import pytest

from sorter.errors import InputError
from sorter.service.instance_lock import acquire_instance_lock, is_instance_locked


def test_lock_excludes_a_second_line_even_if_the_directory_cannot_be_created(tmp_path):
    (tmp_path / "file").touch()
    (tmp_path / "link").symlink_to(directory := tmp_path / "file" / "records")
    with acquire_instance_lock(directory), acquire_instance_lock(tmp_path / "other"):
        assert is_instance_locked(directory)
        with pytest.raises(InputError, match="another sorter"), acquire_instance_lock(tmp_path / "link"):
            pass
    assert not is_instance_locked(directory)
