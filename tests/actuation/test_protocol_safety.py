"""The board's safe state, its inputs, and its handling of invalid data."""

import random
import zlib

import pytest
from cobs import cobs

from sorter.actuation import wire
from sorter.actuation.wire import InputFlags, PulseState, TimeBase
from sorter.simulator.board_model import HEALTHY_OUTPUT, extract_pulses
from tests.actuation.protocol_harness import FIRMWARE_NAMES, ProtocolHarness


def test_board_sends_identity_with_all_outputs_off(idle_board):
    idle_board.run_for(0.3)
    identity = idle_board.get_last_message(wire.Identity)
    channels, slots = (8, 64) if "uno" in idle_board.name else (32, 128)
    assert identity[1:5] == (wire.PROTOCOL_VERSION, channels, slots, wire.ResetCause.POWER_ON)
    assert identity.active_low == (2**channels - 1 if "active-low" in idle_board.name else 0)
    assert idle_board.device.edges == []


def start_pulses(board):
    """Leave channel 0 on, a pulse queued on channel 1, and the healthy output on. Return the queued pulse."""
    board.send_timed_pulse(0, 0, 0.1, 0.9)
    queued_pulse = board.send_timed_pulse(1, 1, 0.9)
    board.run_for(0.1)
    assert board.get_active_outputs() == {0, HEALTHY_OUTPUT}
    return queued_pulse


def test_heartbeat_timeout_switches_all_outputs_off(board):
    queued_pulse = start_pulses(board)
    board.send_message(wire.Ping(board.session, 0, True))
    board.is_pinging = False
    timeout_s = board.now_s + 0.5
    board.run_for(0.6)
    assert board.get_active_outputs() == set()
    for duplicate in (board.open_message, queued_pulse):
        board.send_message(duplicate)
    board.run_for(0.4)
    board.assert_pulses((0, 0.1, timeout_s), tolerance_s=0.003)
    assert board.get_last_message(wire.Identity).session != board.session


def test_close_message_switches_all_outputs_off(board):
    start_pulses(board)
    board.send_message(wire.Close(board.session))
    closed_s = board.now_s
    board.run_for(1)
    board.assert_pulses((0, 0.1, closed_s), tolerance_s=0.002)
    assert board.get_active_outputs() == set()


def test_reset_switches_all_outputs_off_and_reports_cause(board):
    start_pulses(board)
    board.device.reset()
    reset_s = board.now_s
    board.run_for(1)
    board.assert_pulses((0, 0.1, reset_s))
    identity = board.get_last_message(wire.Identity)
    assert (identity.boot_id, identity.reset_cause) == (board.identity.boot_id + 1, wire.ResetCause.RESET_PIN)


@pytest.mark.parametrize("name", FIRMWARE_NAMES)
def test_watchdog_resets_hung_firmware(name):
    board = ProtocolHarness(name).open_session()
    start_pulses(board)
    board.device.simulate_hang()
    hang_s = board.now_s
    board.run_for(1)
    board.assert_pulses((0, 0.1, hang_s + 0.032), tolerance_s=0.002)
    assert board.get_last_message(wire.Identity).reset_cause == wire.ResetCause.WATCHDOG


def test_stop_input_latches_until_resumed(board):
    def set_switches(**switches):
        board.device.set_switches(**switches)
        board.run_for(0.05)
        return board.get_last_message(wire.Status).inputs

    start_pulses(board)
    stopped_s = board.now_s
    assert set_switches(stop=True) == InputFlags.STOPPED
    assert set_switches(stop=True, resume=True) == InputFlags.STOPPED
    assert set_switches(resume=True) == InputFlags.STOPPED  # The button is jammed.
    assert set_switches() == InputFlags.STOPPED
    board.send_timed_pulse(2, 2, board.now_s + 0.02)
    board.run_for(0.1)
    assert board.get_active_outputs() == set()
    assert board.get_slot_states() == dict.fromkeys(range(3), PulseState.DROPPED)
    assert set_switches(resume=True) == 0
    board.run_for(1)
    board.assert_pulses((0, 0.1, stopped_s), tolerance_s=0.003)
    assert board.get_active_outputs() == {HEALTHY_OUTPUT}


def test_reset_does_not_clear_stop(board):
    board.device.set_switches(stop=True)
    board.run_for(0.05)
    board.device.set_switches()
    board.device.reset()
    board.run_for(0.05)
    assert board.open_session().get_last_message(wire.Status).inputs == InputFlags.STOPPED


@pytest.mark.parametrize(("switch", "alarm"), [("air_low", InputFlags.AIR_LOW), ("bin_full", InputFlags.BIN_FULL)])
def test_status_reports_air_and_bin_inputs(board, switch, alarm):
    for level, inputs in ((True, alarm), (False, 0)):
        board.device.set_switches(**{switch: level})
        board.run_for(0.05)
        assert board.get_last_message(wire.Status).inputs == inputs


def test_bouncing_switch_does_not_mask_other_inputs(board):
    board.device.set_switches(stop=True)
    board.run_for(0.05)
    for index in range(20):
        board.device.set_switches(air_low=bool(index % 2), bin_full=True, resume=index >= 10)
        board.run_for(0.005)
    assert board.get_last_message(wire.Status).inputs & ~InputFlags.AIR_LOW == InputFlags.BIN_FULL


def test_healthy_output_follows_ping(board):
    for is_healthy in (True, False):
        board.send_message(wire.Ping(board.session, 7, is_healthy))
        board.run_for(0.005)
        assert (HEALTHY_OUTPUT in board.get_active_outputs()) == is_healthy
        assert board.get_last_message(wire.Pong).number == 7


def test_noise_and_modem_commands_fire_nothing(board):
    rng = random.Random(2)
    for _ in range(150):
        pulse = wire.Pulse(
            board.session, rng.randrange(64), 1, 0, 0, TimeBase.TICKS, board.to_ticks(board.now_s + 0.1), 9000
        )
        frame = bytearray(wire.encode_message(pulse))
        frame[rng.randrange(1, len(frame) - 1)] ^= rng.randrange(1, 256)
        truncated_frame = wire.encode_message(pulse)[: rng.randrange(1, len(frame) - 2)]
        board.device.write(b"AT+GCAP\r\n" + rng.randbytes(rng.randrange(700)) + frame + truncated_frame + b"+++ATZ\r")
        board.run_for(0.05)
    board.assert_pulses()
    assert board.get_slot_states() == {}
    due_s = board.now_s + 0.05
    board.send_timed_pulse(0, 0, due_s)
    board.run_for(0.1)
    board.assert_pulses((0, due_s, due_s + 0.01))


def test_random_fields_with_valid_checksum_keep_outputs_safe(idle_board):
    board = idle_board.open_session(max_on_s=0.05)
    rng = random.Random(3)
    board.counts_per_s = 5000
    for _ in range(100):
        for _ in range(15):
            body = bytes([rng.choice([0, 1, 2, 3, 4, 6, 0x82])]) + board.session.to_bytes(2, "little")
            body += rng.randbytes(rng.randrange(20))
            board.device.write(cobs.encode(body + zlib.crc32(body).to_bytes(4, "little")) + b"\0")
            base = rng.randrange(3)
            current_value = board.origin_counts + int(board.position) if base else board.to_ticks(board.now_s)
            at = wire.wrap_counter(current_value + rng.randrange(-100, 1000) * (1 if base else 200))
            fields = rng.randrange(140), rng.randrange(50), rng.randrange(256), rng.randrange(40), base, at
            board.send_message(wire.Pulse(board.session, *fields, rng.randrange(200_000)))
        board.run_for(0.05)
    board.run_for(0.5)
    pulses = extract_pulses(board.device.edges)
    assert len(pulses) > 10
    assert max(off_s - on_s for _, on_s, off_s in pulses) <= 0.051
    assert board.get_active_outputs() <= {HEALTHY_OUTPUT}
    assert board.get_last_message(wire.Identity).boot_id == board.identity.boot_id
