"""A disk and a broker that fail under a running line."""

import json
import shutil
import socket
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest
from paho.mqtt.client import Client
from paho.mqtt.enums import CallbackAPIVersion

from tests.service.namespaces import requires_root
from tests.service.service_process import start_service, wait_until


@requires_root
def test_read_only_or_full_disk_raises_an_alarm_and_loses_no_record(hardware, tmp_path):
    (disk := tmp_path / "disk").mkdir()
    hardware.config_path.write_text(hardware.config_path.read_text() + "records: {folder: disk}\n")
    mount_prefix = ("unshare", "--mount", "sh", "-c", 'mount -t tmpfs -o ro,size=8m tmpfs "$0" && exec "$@"', disk)
    with start_service(hardware.config_path, command_prefix=mount_prefix) as service:
        mounted_disk = Path(f"/proc/{service.process.pid}/root{disk}")

        def check_alarm_and_recovery(repair_disk):
            wait_until(lambda: "records" in service.get_alarm_codes())
            service.wait_for_sorted_fruit(3)
            repair_disk()
            wait_until(lambda: "records" not in service.get_alarm_codes())

        nsenter_prefix = ("nsenter", "--mount", "--target", str(service.process.pid))
        check_alarm_and_recovery(
            lambda: subprocess.run([*nsenter_prefix, "mount", "-o", "remount,rw", disk], check=True)
        )
        assert subprocess.run(["cp", "/dev/zero", mounted_disk / "filler"], capture_output=True).returncode
        check_alarm_and_recovery((mounted_disk / "filler").unlink)
        assert "disk is full" in service.log_text
        fruit_count = service.get_health()["totals"]["fruit"]
        count_script = "import sqlite3, sys; print(*sqlite3.connect(sys.argv[1]).execute(sys.argv[2]).fetchone())"
        count_query = f"SELECT count(*) FROM fruit WHERE id <= {fruit_count}"
        command = [*nsenter_prefix, sys.executable, "-c", count_script, disk / "records.sqlite", count_query]
        wait_until(lambda: int(subprocess.run(command, capture_output=True, check=True).stdout) == fruit_count)
        service.stop()


@contextmanager
def start_broker(directory, port):
    """Yields the latest message under each topic."""
    if not shutil.which("/usr/sbin/mosquitto"):
        pytest.skip("needs mosquitto")
    (directory / "mosquitto.conf").write_text(f"listener {port} 127.0.0.1\nallow_anonymous true\n")
    messages, client = {}, Client(CallbackAPIVersion.VERSION2)
    client.on_connect = lambda *_: client.subscribe("packhouse/#")
    client.on_message = lambda _client, _data, message: messages.update({message.topic: json.loads(message.payload)})
    client.reconnect_delay_set(0.1, 0.1)
    with subprocess.Popen(
        ["/usr/sbin/mosquitto", "-c", directory / "mosquitto.conf"], stderr=subprocess.DEVNULL
    ) as server:
        client.connect_async("127.0.0.1", port)
        client.loop_start()
        try:
            yield messages
        finally:
            client.loop_stop()
            server.kill()


def test_mqtt_publishes_status_totals_alarms_and_last_will_and_survives_a_broker_outage(hardware, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
    hardware.config_path.write_text(
        hardware.config_path.read_text() + f"mqtt: {{host: 127.0.0.1, port: {port}, topic: packhouse/a}}\n"
    )
    with start_service(hardware.config_path, "--batch", "lot 1") as service:
        service.wait_for_sorted_fruit(2)  # With no broker.
        with start_broker(tmp_path, port) as messages:
            wait_until(lambda: messages.get("packhouse/a/batch", {}).get("fruit"))
            assert (messages["packhouse/a/batch"]["name"], messages["packhouse/a/status"]["batch"]) == (
                "lot 1",
                "lot 1",
            )
        service.wait_for_sorted_fruit(2)
        with start_broker(tmp_path, port) as messages:
            hardware.stream.fault = "black"
            wait_until(lambda: "picture" in [alarm["cause"] for alarm in messages.get("packhouse/a/alarms", [])])
            service.process.kill()
            wait_until(lambda: messages["packhouse/a/status"] == {"state": "offline"})
            with start_service(hardware.config_path) as service:
                wait_until(lambda: messages["packhouse/a/status"]["state"] != "offline")
                service.stop()
            wait_until(lambda: messages["packhouse/a/status"] == {"state": "stopped"})
