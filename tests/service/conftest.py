import pytest

from sorter.simulator.hardware import simulate_hardware


@pytest.fixture
def hardware(tmp_path):
    with simulate_hardware(tmp_path) as hardware:
        hardware.config_path.write_text(hardware.config_path.read_text() + "metrics: {port: 0}\n")
        yield hardware
