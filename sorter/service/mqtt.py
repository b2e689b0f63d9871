"""A line's status, alarms and batch totals as retained MQTT messages."""

import json
import logging
import math
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING

from sorter.errors import InputError
from sorter.records.database import open_for_reading
from sorter.records.report import query_current_batch_totals
from sorter.runtime.client import LineClient
from sorter.settings.service import MqttSettings
from sorter.workers import LoopWorker, WorkerRole

if TYPE_CHECKING:
    from paho.mqtt.client import Client, MQTTMessageInfo

log = logging.getLogger(__name__)

_POLL_INTERVAL_S = 0.25
_REPUBLISH_INTERVAL_S = 5
_KEEPALIVE_S = 10


@contextmanager
def publish_status(settings: MqttSettings, line: LineClient, database_path: Path) -> Iterator[None]:
    """It only reads snapshots, in its own threads, so a dead or slow broker cannot delay the line."""
    client, closing, reconnected = _create_client(settings), threading.Event(), threading.Event()
    client.will_set(f"{settings.topic}/status", json.dumps({"state": "offline"}), qos=1, retain=True)

    def on_connect(_client: object, _data: object, _flags: object, reason: object, _properties: object) -> None:
        log.info("MQTT broker %s: %s", settings.host, reason)
        reconnected.set()

    def publish_json(topic: str, payload: object) -> "MQTTMessageInfo":
        return client.publish(f"{settings.topic}/{topic}", json.dumps(payload), qos=1, retain=True)

    def publish_changes() -> None:
        published_key, next_publish_s = None, -math.inf
        while not closing.wait(_POLL_INTERVAL_S):
            publisher.report_progress()
            status = line.get_status()
            key = (status.state, status.alarms, status.batch_name)
            is_due = key != published_key or time.monotonic() >= next_publish_s or reconnected.is_set()
            if is_due and client.is_connected():  # Nothing is queued while disconnected: only the present matters.
                reconnected.clear()
                published_key, next_publish_s = key, time.monotonic() + _REPUBLISH_INTERVAL_S
                publish_json("status", message := status.to_dict())
                publish_json("alarms", message["alarms"])
                with suppress(InputError), open_for_reading(database_path) as database:  # The store raises the alarm.
                    publish_json("batch", query_current_batch_totals(database))

    client.on_connect = on_connect
    client.connect_async(settings.host, settings.port, _KEEPALIVE_S)
    # Stopping paho's own thread would wait for a DNS look-up or a connection timeout.
    network = LoopWorker(WorkerRole.MQTT_NETWORK, lambda: client.loop_forever(retry_first_connection=True))
    publisher = LoopWorker(WorkerRole.MQTT, publish_changes)
    line.supervise(network, publisher)
    network.thread.start()
    publisher.thread.start()
    try:
        yield
    finally:
        closing.set()
        publisher.thread.join(1)
        with suppress(RuntimeError, ValueError):  # The client is disconnected, or its queue is full.
            publish_json("status", {"state": "stopped"}).wait_for_publish(1)
        client.disconnect()


def _create_client(settings: MqttSettings) -> "Client":
    try:
        from paho.mqtt.client import Client
        from paho.mqtt.enums import CallbackAPIVersion
    except ImportError as error:
        raise InputError("mqtt: needs paho-mqtt. Install the mqtt extra, or remove these settings.") from error
    client = Client(CallbackAPIVersion.VERSION2)
    client.max_queued_messages_set(32)
    client.reconnect_delay_set(1, 10)
    try:
        if settings.username:
            password = settings.password_file.read_bytes() if settings.password_file else b""
            client.username_pw_set(settings.username, password.strip().decode(errors="replace") or None)
        if settings.ca_file:
            client.tls_set(str(settings.ca_file))
    except OSError as error:
        raise InputError(f"mqtt: password_file or ca_file cannot be read ({error}). Check their names.") from error
    return client
