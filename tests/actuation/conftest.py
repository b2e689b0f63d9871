import pytest

from tests.actuation.protocol_harness import FIRMWARE_NAMES, ProtocolHarness


@pytest.fixture(params=["model", *FIRMWARE_NAMES])
def idle_board(request):
    return ProtocolHarness(request.param)


@pytest.fixture
def board(idle_board):
    return idle_board.open_session()
