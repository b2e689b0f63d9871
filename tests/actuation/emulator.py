"""The compiled firmware in simavr, as a `BoardDevice`, with the pin assignment of hw/README.md."""

import ctypes
import functools
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest

from sorter.simulator.board_model import HEALTHY_OUTPUT, STROBE_OUTPUT, TRIGGER_OUTPUT, OutputEdge

HARDWARE_DIRECTORY = Path(__file__).parents[2] / "hw"

# The MCU port and bit of each Arduino pin, from Arduino's pin maps.
MEGA_PINS = {
    "D2": ("E", 4),
    "D12": ("B", 6),
    **{f"D{22 + bit}": ("A", bit) for bit in range(8)},
    **{f"D{37 - bit}": ("C", bit) for bit in range(8)},
    **{f"D{49 - bit}": ("L", bit) for bit in range(8)},
    **{f"A{bit}": ("F", bit) for bit in range(8)},
    **{f"A{8 + bit}": ("K", bit) for bit in range(8)},
}
UNO_PINS = {
    **{f"D{bit}": ("D", bit) for bit in range(8)},
    **{f"D{8 + bit}": ("B", bit) for bit in range(6)},
    **{f"A{bit}": ("C", bit) for bit in range(6)},
}
MEGA_VALVE_PINS = [f"D{pin}" for pin in (*range(22, 38), *range(42, 50))] + [f"A{pin}" for pin in range(8, 16)]
UNO_VALVE_PINS = [f"D{pin}" for pin in range(4, 12)]
BOARD_CONFIGS = {"mega": (b"atmega2560", MEGA_PINS, MEGA_VALVE_PINS), "uno": (b"atmega328p", UNO_PINS, UNO_VALVE_PINS)}

INITIAL_TICKS = -122 * 65536
PORT_CALLBACK_TYPE = ctypes.CFUNCTYPE(None, ctypes.c_char, ctypes.c_uint8, ctypes.c_uint8, ctypes.c_double)


@functools.cache
def _build_firmware():
    """Build in a temporary directory, so that a user's hw/build and its options do not change."""
    if not (shutil.which("avr-gcc") and Path("/usr/include/simavr").is_dir()):
        pytest.skip("needs gcc-avr, avr-libc, libsimavr-dev and libelf-dev")
    build_directory = tempfile.TemporaryDirectory()
    subprocess.run(
        ["make", "-s", "-C", HARDWARE_DIRECTORY, f"BUILD={build_directory.name}", "all", "emulator"], check=True
    )
    library = ctypes.CDLL(f"{build_directory.name}/emulator.so")
    library.emulator_open.restype = ctypes.c_void_p
    library.emulator_write.restype = ctypes.c_bool
    library.emulator_run.restype = library.emulator_get_timer_cycles.restype = ctypes.c_long
    return build_directory, library


def get_active_outputs(device):
    return {output for output, is_on in {edge.output: edge.is_on for edge in device.edges}.items() if is_on}


class FirmwareEmulator:
    def __init__(self, name="mega"):
        build_directory, self._library = _build_firmware()
        mcu, self._pins, valve_pins = BOARD_CONFIGS[name.split("-")[0]]
        outputs = {**dict(enumerate(valve_pins)), HEALTHY_OUTPUT: "D12", TRIGGER_OUTPUT: "A4", STROBE_OUTPUT: "A5"}
        self._outputs = {self._pins[pin]: output for output, pin in outputs.items()}
        self._active_low = set(range(len(valve_pins))) if "active-low" in name else set()
        self._active_outputs = set()
        self._callback = PORT_CALLBACK_TYPE(self._handle_port_change)
        self._output_buffer = ctypes.create_string_buffer(1 << 20)
        self.edges = []
        port, bit = self._pins["D2"]
        handle = self._library.emulator_open(
            mcu, f"{build_directory.name}/{name}.hex".encode(), ord(port), bit, self._callback
        )
        assert handle
        self._handle = ctypes.c_void_p(handle)
        self.set_switches()

    def __del__(self):
        self._library.emulator_close(self._handle)

    @property
    def ticks(self):
        """The firmware's clock, from the cycle at which its timer started."""
        return INITIAL_TICKS + self._library.emulator_get_timer_cycles(self._handle) // 8

    def write(self, data):
        assert self._library.emulator_write(self._handle, data, ctypes.c_size_t(len(data)))

    def run_until(self, until_s, encoder_counts):
        buffer_size = ctypes.c_size_t(len(self._output_buffer))
        size = self._library.emulator_run(
            self._handle, ctypes.c_double(until_s), ctypes.c_double(encoder_counts), self._output_buffer, buffer_size
        )
        assert size >= 0, "the firmware crashed"
        return self._output_buffer[:size]

    def set_switches(self, *, stop=False, resume=False, air_low=False, bin_full=False):
        for pin, is_open in {"A0": stop, "A1": not resume, "A2": air_low, "A3": bin_full}.items():
            port, bit = self._pins[pin]
            self._library.emulator_drive_pin(self._handle, ord(port), bit, is_open)

    def reset(self):
        self._library.emulator_reset(self._handle)

    def simulate_hang(self):
        self._library.emulator_simulate_hang(self._handle)

    def _handle_port_change(self, name, levels, directions, board_s):
        for bit in range(8):
            output = self._outputs.get((name.decode(), bit))
            is_high, is_driven = bool(levels >> bit & 1), bool(directions >> bit & 1)
            is_on = is_driven and is_high != (output in self._active_low)  # A pull resistor holds an undriven pin off.
            if output is not None and is_on != (output in self._active_outputs):
                self._active_outputs ^= {output}
                self.edges.append(OutputEdge(output, is_on, board_s))
