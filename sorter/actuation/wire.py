"""The messages between host and board, and their framing. `hw/protocol.md` is the reference."""

import struct
import zlib
from enum import IntEnum, IntFlag
from typing import NamedTuple

from cobs import cobs

PROTOCOL_VERSION = 1
TICKS_PER_S = 2_000_000
BITS_PER_BYTE = 10  # With the start and stop bits.
MAX_FRAME_BYTES = 32


class TimeBase(IntEnum):
    """The unit of `Pulse.at`."""

    TICKS = 0
    COUNTS = 1


class EncoderKind(IntEnum):
    NONE = 0
    SINGLE = 1
    QUADRATURE = 2


class PulseState(IntEnum):
    """All states except QUEUED and ON are final."""

    QUEUED = 1
    ON = 2
    FIRED = 3
    CANCELLED = 4
    LATE = 5
    FULL = 6  # Its slot holds an unfinished pulse.
    INVALID = 7
    CUT = 8  # Shortened to max_on_ticks.
    DROPPED = 9  # By the stop input.


class InputFlags(IntFlag):
    STOPPED = 1
    AIR_LOW = 2
    BIN_FULL = 4


class ResetCause(IntFlag):
    POWER_ON = 1
    RESET_PIN = 2
    BROWN_OUT = 4
    WATCHDOG = 8


class Open(NamedTuple):
    session: int
    heartbeat_ms: int
    max_on_ticks: int
    encoder: int
    trigger_period_ticks: int
    strobe_ticks: int


class Ping(NamedTuple):
    session: int
    number: int
    healthy: int


class Pulse(NamedTuple):
    session: int
    slot: int
    generation: int
    revision: int
    channel: int
    base: int
    at: int
    width_ticks: int


class Cancel(NamedTuple):
    session: int
    slot: int
    generation: int


class Close(NamedTuple):
    session: int


class Identity(NamedTuple):
    session: int
    version: int
    channels: int
    slots: int
    reset_cause: int
    boot_id: int
    active_low: int


class Status(NamedTuple):
    session: int
    ticks: int
    counts: int
    inputs: int


class Pong(NamedTuple):
    session: int
    number: int
    ticks: int


class Report(NamedTuple):
    session: int
    slot: int
    generation: int
    revision: int
    state: int


class Exposure(NamedTuple):
    session: int
    ticks: int
    counts: int


Message = Open | Ping | Pulse | Cancel | Close | Identity | Status | Pong | Report | Exposure

MESSAGE_LAYOUTS: dict[type[Message], tuple[int, struct.Struct]] = {
    Open: (0x01, struct.Struct("<HHIBIH")),
    Ping: (0x02, struct.Struct("<HHB")),
    Pulse: (0x03, struct.Struct("<HBHBBBII")),
    Cancel: (0x04, struct.Struct("<HBH")),
    Close: (0x05, struct.Struct("<H")),
    Identity: (0x81, struct.Struct("<HBBBBHI")),
    Status: (0x82, struct.Struct("<HIIB")),
    Pong: (0x83, struct.Struct("<HHI")),
    Report: (0x84, struct.Struct("<HBHBB")),
    Exposure: (0x85, struct.Struct("<HII")),
}
_LAYOUTS_BY_CODE = {code: (message_type, layout) for message_type, (code, layout) in MESSAGE_LAYOUTS.items()}


def wrap_counter(value: int, bits: int = 32) -> int:
    return value % (1 << bits)


def compute_wrapped_difference(value: int, reference: int, bits: int = 32) -> int:
    """Return the signed difference `value - reference` on a counter that wraps."""
    half_range = 1 << bits - 1
    return wrap_counter(value - reference + half_range, bits) - half_range


def encode_message(message: Message) -> bytes:
    code, layout = MESSAGE_LAYOUTS[type(message)]
    body = bytes([code]) + layout.pack(*message)
    # The leading zero separates the frame from preceding noise.
    return b"\0" + cobs.encode(body + zlib.crc32(body).to_bytes(4, "little")) + b"\0"


class MessageParser:
    """Splits a byte stream into messages, and discards invalid frames."""

    def __init__(self) -> None:
        self._partial_frame = b""

    def feed(self, data: bytes) -> list[Message]:
        *frames, remainder = (self._partial_frame + data).split(b"\0")
        self._partial_frame = remainder[: MAX_FRAME_BYTES + 1]  # Bounds memory; an oversized frame stays invalid.
        return [message for frame in frames if frame and (message := _decode_frame(frame))]


def _decode_frame(frame: bytes) -> Message | None:
    try:
        decoded = cobs.decode(frame)
    except cobs.DecodeError:
        return None
    body, checksum = decoded[:-4], decoded[-4:]
    if not body or body[0] not in _LAYOUTS_BY_CODE or zlib.crc32(body) != int.from_bytes(checksum, "little"):
        return None
    message_type, layout = _LAYOUTS_BY_CODE[body[0]]
    return message_type(*layout.unpack(body[1:])) if len(body) == 1 + layout.size else None
