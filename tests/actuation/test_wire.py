import random

import pytest

from sorter.actuation import wire
from sorter.actuation.link import Link
from sorter.actuation.pulse_planner import PulsePlanner
from sorter.settings.diverters import BoardSettings
from sorter.tracking.belt_estimator import BeltEstimator


def make_link(**setting_values):
    settings = BoardSettings(port="unused", **setting_values)
    return Link(settings, PulsePlanner(settings, BeltEstimator()), on_outcome=lambda command, outcome: None)


def make_random_message(rng):
    message_type, (_, layout) = rng.choice(list(wire.MESSAGE_LAYOUTS.items()))
    return message_type(*layout.unpack(bytes(rng.choice([0, 255, rng.randrange(256)]) for _ in range(layout.size))))


def test_encoding_matches_documented_example():
    assert wire.encode_message(wire.Ping(0x0100, 7, 1)).hex(" ") == "00 02 02 03 01 07 06 01 de 41 fe 36 00"


@pytest.mark.parametrize("seed", range(5))
def test_parser_finds_messages_in_noise_at_any_chunk_size(seed):
    rng = random.Random(seed)
    messages = [make_random_message(rng) for _ in range(500)]
    stream = b"".join(rng.randbytes(rng.choice([0, 3, 400])) + wire.encode_message(message) for message in messages)
    parser, parsed = wire.MessageParser(), []
    while stream:
        size = rng.randrange(1, 90)
        parsed, stream = parsed + parser.feed(stream[:size]), stream[size:]
    assert [(type(message), message) for message in parsed] == [(type(message), message) for message in messages]


def test_parser_rejects_every_single_byte_error():
    frame = wire.encode_message(wire.Pulse(256, 1, 2, 0, 3, 0, 123_456, 40_000))
    for index in range(1, len(frame) - 1):
        for bit_mask in range(1, 256):
            assert (
                wire.MessageParser().feed(frame[:index] + bytes([frame[index] ^ bit_mask]) + frame[index + 1 :]) == []
            )


@pytest.mark.parametrize("seed", range(5))
def test_link_survives_random_messages_with_valid_checksums(seed):
    rng = random.Random(seed)
    link = make_link(encoder="quadrature")
    link.receive_bytes(wire.encode_message(wire.Identity(5, wire.PROTOCOL_VERSION, 8, 64, 1, 1, 0)), 0)
    for step in range(1, 3000):
        now_s = step * 0.01
        message = make_random_message(rng)
        if not isinstance(message, wire.Identity):
            link.receive_bytes(wire.encode_message(message._replace(session=5)), now_s)
        for ping in wire.MessageParser().feed(link.poll_heartbeat(now_s) + link.poll_requests(now_s)):
            if isinstance(ping, wire.Ping):
                link.receive_bytes(wire.encode_message(wire.Pong(5, ping.number, rng.randrange(2**32))), now_s)
        assert link.session.get_exposure_time_s(now_s) == now_s
    assert link.is_ready


def test_link_sends_nothing_to_other_device_or_version():
    link = make_link()
    link.receive_bytes(b"$GPGGA,123519,4807.038,N\r\n\0OK\r\n", 0)
    link.receive_bytes(wire.encode_message(wire.Identity(5, wire.PROTOCOL_VERSION + 1, 8, 64, 1, 1, 0)), 0)
    assert link.poll_heartbeat(1) + link.poll_requests(1) == b""
    assert "Flash" in link.get_alarms()[0].message


def test_wrapped_difference_is_signed_across_overflow():
    assert wire.compute_wrapped_difference(3, 2**32 - 2) == 5
    assert wire.compute_wrapped_difference(2**32 - 2, 3) == -5
    assert wire.compute_wrapped_difference(0, 255, bits=8) == 1
