"""IPC from the camera's reader process. Images are sent out of band, because pickling would copy them twice."""

import os
import pickle
import socket
from multiprocessing.connection import Connection
from typing import Any

import numpy as np


def send_message(connection: Connection, message: object) -> None:
    arrays: list[pickle.PickleBuffer] = []
    header = pickle.dumps(message, protocol=5, buffer_callback=arrays.append)
    connection.send((header, [array.raw().nbytes for array in arrays]))
    with open(connection.fileno(), "wb", closefd=False) as file:
        file.writelines(array.raw() for array in arrays)


def receive_message(connection: Connection) -> Any:
    header, sizes = connection.recv()
    arrays = [np.empty(size, np.uint8) for size in sizes]
    with socket.socket(fileno=os.dup(connection.fileno())) as raw_socket:
        if any(raw_socket.recv_into(array.data, 0, socket.MSG_WAITALL) < array.size for array in arrays):
            raise EOFError
    return pickle.loads(header, buffers=[array.data for array in arrays])
