"""A pymodbus server as a relay module, behind two pseudo-terminals that are bridged at the baud rate."""

import asyncio
import os
import select
import threading
import time
import tty

from pymodbus.server import ModbusSerialServer
from pymodbus.simulator import DataType, SimData, SimDevice

from sorter.simulator.board_model import OutputEdge, extract_pulses

COIL_COUNT = 32
WRITE_COILS_FUNCTION_CODE = 15


class RelayModule:
    def __init__(self, baud=9600):
        self.edges = []
        self.active_coils = set()
        self.is_disconnected = False
        self.is_dropping_replies = False  # Requests are still executed.
        self.write_count = 0
        self._baud = baud
        self._is_closing = False
        self._terminals = [os.openpty(), os.openpty()]
        for _, slave_fd in self._terminals:
            tty.setraw(slave_fd)
        self.port, self._server_port = (os.ttyname(slave_fd) for _, slave_fd in self._terminals)
        self._threads = [
            threading.Thread(target=self._bridge_terminals),
            threading.Thread(target=lambda: asyncio.run(self._run_server())),
        ]
        self._server_started = threading.Event()

    def __enter__(self):
        for thread in self._threads:
            thread.start()
        assert self._server_started.wait(60)
        return self

    def __exit__(self, *_):
        self._is_closing = True
        for thread in self._threads:
            thread.join()
        for fd in (*self._terminals[0], *self._terminals[1]):
            os.close(fd)

    def get_pulses(self):
        return extract_pulses(self.edges)

    async def _run_server(self):
        bit_block = [SimData(0, values=[False] * COIL_COUNT, datatype=DataType.BITS)]
        register_block = [SimData(0, values=0, datatype=DataType.REGISTERS)]
        device = SimDevice(
            1, simdata=(bit_block, bit_block, register_block, register_block), action=self._handle_request
        )
        server = ModbusSerialServer(device, port=self._server_port, baudrate=self._baud)
        await server.serve_forever(background=True)
        self._server_started.set()
        while not self._is_closing:
            await asyncio.sleep(0.05)
        await server.shutdown()

    async def _handle_request(self, function, _start, address, _count, _registers, levels):
        self.write_count += function == WRITE_COILS_FUNCTION_CODE and bool(levels)
        for coil, is_on in enumerate(levels if function == WRITE_COILS_FUNCTION_CODE and levels else [], address):
            if is_on != (coil in self.active_coils):
                self.active_coils = self.active_coils ^ {coil}
                self.edges.append(OutputEdge(coil, is_on, time.monotonic()))

    def _bridge_terminals(self):
        (host_fd, _), (module_fd, _) = self._terminals
        while not self._is_closing:
            for fd in select.select([host_fd, module_fd], [], [], 0.05)[0]:
                frame = os.read(fd, 4096)
                time.sleep((len(frame) + 3.5) * 10 / self._baud)  # Including the silence that ends a frame.
                if not (self.is_disconnected or (self.is_dropping_replies and fd == module_fd)):
                    os.write(module_fd if fd == host_fd else host_fd, frame)
