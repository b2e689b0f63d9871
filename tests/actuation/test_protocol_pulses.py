"""The board's pulse queue, encoder and camera trigger."""

import random

import pytest

from sorter.actuation import wire
from sorter.actuation.wire import TICKS_PER_S, EncoderKind, PulseState
from sorter.simulator.board_model import STROBE_OUTPUT, TRIGGER_OUTPUT
from tests.actuation.protocol_harness import EDGE_TOLERANCE_S


def test_each_channel_has_its_own_pin(board):
    channels = range(board.identity.channels)
    for channel in channels:
        board.send_timed_pulse(channel, channel, 0.2 + channel * 0.003, 0.001 + channel * 0.001)
    board.run_for(0.4)
    board.assert_pulses(*[(channel, 0.2 + channel * 0.003, 0.201 + channel * 0.004) for channel in channels])
    assert board.get_slot_states() == dict.fromkeys(channels, PulseState.FIRED)


def test_full_queue_fires_in_time_order(board):
    times_s = [0.4 + 0.002 * index for index in range(board.identity.slots)]
    random.Random(1).shuffle(times_s)
    for slot, at_s in enumerate(times_s):
        board.send_timed_pulse(slot, slot % 8, at_s, 0.001)
    board.send_timed_pulse(0, 0, 0.3, generation=2)
    board.send_timed_pulse(board.identity.slots, 0, 0.3)
    board.run_for(0.05)
    assert board.get_slot_states()[0] == board.get_slot_states()[board.identity.slots] == PulseState.FULL
    board.run_for(0.6)
    board.assert_pulses(*[(slot % 8, at_s, at_s + 0.001) for slot, at_s in enumerate(times_s)])


def test_sixteen_simultaneous_pulses_meet_edge_tolerance(board):
    channels = range(min(16, board.identity.channels))
    for channel in channels:
        board.send_timed_pulse(channel, channel, 0.2)
    board.run_for(0.3)
    board.assert_pulses(*[(channel, 0.2, 0.21) for channel in channels])


def test_overlapping_pulses_merge_and_close_pulses_stay_separate(board):
    for slot, (at_s, width_s) in enumerate([(0.2, 0.03), (0.21, 0.005), (0.225, 0.02), (0.246, 0.01)]):
        board.send_timed_pulse(slot, 3, at_s, width_s)
    board.run_for(0.3)
    board.assert_pulses((3, 0.2, 0.245), (3, 0.246, 0.256))
    assert board.get_slot_states() == dict.fromkeys(range(4), PulseState.FIRED)


def test_queued_pulse_can_be_rescheduled_or_cancelled(board):
    first = board.send_timed_pulse(0, 0, 0.2)
    board.send_timed_pulse(0, 0, 0.15, revision=1)
    board.send_message(first)  # A duplicate of an older revision.
    board.send_timed_pulse(1, 1, 0.2)
    board.send_message(wire.Cancel(board.session, 1, 1))
    board.send_message(wire.Cancel(board.session, 2, 1))  # The Pulse request arrives after its Cancel.
    board.send_timed_pulse(2, 2, 0.2)
    board.run_for(0.3)
    board.assert_pulses((0, 0.15, 0.16))
    assert board.get_slot_states() == {0: PulseState.FIRED, 1: PulseState.CANCELLED, 2: PulseState.CANCELLED}


def test_started_pulse_is_neither_rescheduled_nor_cancelled(board):
    board.send_timed_pulse(0, 0, 0.1, 0.2)
    board.run_for(0.1)
    board.send_timed_pulse(0, 0, 0.4, revision=1)
    board.send_message(wire.Cancel(board.session, 0, 1))
    board.run_for(0.01)
    assert board.get_slot_states() == {0: PulseState.ON}
    board.run_for(0.4)
    board.assert_pulses((0, 0.1, 0.3))


def test_duplicate_frames_never_fire_twice(board):
    pulse = board.send_timed_pulse(0, 0, 0.1)
    board.send_message(pulse)
    board.run_for(0.1)
    board.received.clear()
    for duplicate in (board.open_message, pulse, pulse._replace(revision=1, at=board.to_ticks(0.3))):
        board.send_message(duplicate)
    board.run_for(0.05)
    assert board.get_slot_states() == {0: PulseState.FIRED}
    board.send_timed_pulse(0, 1, 0.3, generation=2)
    board.send_message(pulse._replace(at=board.to_ticks(0.35)))
    board.run_for(0.3)
    board.assert_pulses((0, 0.1, 0.11), (1, 0.3, 0.31))


def test_late_and_invalid_requests_are_rejected(board):
    board.send_timed_pulse(0, 0, board.now_s - 0.001)
    board.send_counted_pulse(1, 0, 0)
    board.send_timed_pulse(2, board.identity.channels, 0.2)
    board.send_timed_pulse(3, 0, 0.2, width_s=0)
    board.send_timed_pulse(4, 0, 600)
    board.run_for(0.3)
    assert board.get_slot_states() == {
        0: PulseState.LATE,
        1: PulseState.LATE,
        2: PulseState.INVALID,
        3: PulseState.INVALID,
        4: PulseState.INVALID,
    }
    board.assert_pulses()


def test_pulse_fires_at_its_count_after_reversal(board):
    board.send_counted_pulse(0, 0, 1000)
    board.counts_per_s = -10_000
    board.run_for(0.1)
    board.counts_per_s = 10_000
    due_s = board.now_s + 0.2
    board.run_for(0.3)
    board.assert_pulses((0, due_s, due_s + 0.01))


def test_single_channel_encoder_counts_rising_edges(idle_board):
    board = idle_board.open_session(encoder=EncoderKind.SINGLE)
    board.send_counted_pulse(0, 0, 1000)
    board.counts_per_s = 4 * 5000
    due_s = board.now_s + 0.2
    board.run_for(0.3)
    board.assert_pulses((0, due_s, due_s + 0.01), tolerance_s=1 / 5000)


def test_no_count_is_lost_at_40_khz_under_load(board):
    board.counts_per_s = 40_000
    for slot in range(48):
        board.send_timed_pulse(slot, slot % 8, 0.2 + slot // 16 * 0.02)
    board.run_for(0.3)
    board.counts_per_s = 0
    board.position += 0.5
    board.run_for(0.05)
    assert wire.compute_wrapped_difference(board.get_last_message(wire.Status).counts, board.origin_counts) == int(
        board.position
    )


def test_pulses_fire_across_tick_and_count_overflow(board):
    board.counts_per_s = 5000
    start_s = board.now_s
    times_s = [3.97 + 0.01 * slot for slot in range(6)]
    positions = [19_970 + 10 * slot for slot in range(6)]
    for slot in range(6):
        board.send_timed_pulse(slot, 0, times_s[slot], 0.008)
        board.send_counted_pulse(6 + slot, 1, positions[slot], 0.001)
    before = board.get_last_message(wire.Status)
    board.run_for(4.2)
    after = board.get_last_message(wire.Status)
    assert after.ticks < before.ticks and after.counts < before.counts
    board.assert_pulses(
        *[(0, at_s, at_s + 0.008) for at_s in times_s],
        *[(1, start_s + position / 5000, start_s + position / 5000 + 0.001) for position in positions],
    )


def test_max_on_time_limits_merged_pulses(idle_board):
    board = idle_board.open_session(max_on_s=0.1)
    for slot in range(3):
        board.send_timed_pulse(slot, 0, 0.1 + 0.04 * slot, 0.05)
    board.send_timed_pulse(3, 1, 0.1, 5.0)
    board.run_for(0.4)
    board.assert_pulses((0, 0.1, 0.2), (1, 0.1, 0.2))
    assert board.get_slot_states() == {0: PulseState.FIRED, 1: PulseState.FIRED, 2: PulseState.CUT, 3: PulseState.CUT}


def test_counted_pulse_ends_although_belt_stops(board):
    board.send_counted_pulse(0, 0, 490, 0.1)
    board.counts_per_s = 10_000
    due_s = board.now_s + 0.049
    board.run_for(0.05)
    board.counts_per_s = 0
    assert 0 in board.get_active_outputs()
    board.run_for(0.2)
    board.assert_pulses((0, due_s, due_s + 0.1))


def test_camera_trigger_latches_clock_and_encoder(idle_board):
    board = idle_board.open_session(trigger_ticks=TICKS_PER_S // 100)
    board.device.edges.clear()
    board.received.clear()
    board.counts_per_s, start_s = 10_000, board.now_s
    board.run_for(0.505)
    exposures = [message for message in board.received if isinstance(message, wire.Exposure)]
    for output in (TRIGGER_OUTPUT, STROBE_OUTPUT):
        times_s = [edge.board_s for edge in board.device.edges if edge.output == output]
        first_s = times_s[0] if times_s[1] - times_s[0] < 0.001 else times_s[1]
        expected_s = [first_s + 0.01 * index + strobe_s for index in range(48) for strobe_s in (0, 0.0005)]
        assert times_s[times_s.index(first_s) :][:96] == pytest.approx(expected_s, abs=EDGE_TOLERANCE_S)
    for rise_s in expected_s[::2]:
        exposure = min(
            exposures, key=lambda message: abs(wire.compute_wrapped_difference(message.ticks, board.to_ticks(rise_s)))
        )
        assert (
            abs(wire.compute_wrapped_difference(exposure.ticks, board.to_ticks(rise_s)))
            <= EDGE_TOLERANCE_S * TICKS_PER_S
        )
        assert wire.compute_wrapped_difference(exposure.counts, board.origin_counts) == pytest.approx(
            (rise_s - start_s) * 10_000, abs=1.5
        )
