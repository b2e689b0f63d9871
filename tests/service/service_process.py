"""The real `sorter run`, as a child process."""

import csv
import json
import re
import signal
import subprocess
import sys
import time
import urllib.error
import urllib.request
from contextlib import contextmanager

from sorter.records.database import open_for_reading

_OPENER_WITHOUT_PROXY = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def wait_until(condition, timeout_s=60):
    """Return the first truthy result of `condition`."""
    end_s = time.monotonic() + timeout_s
    while not (value := condition()):
        assert time.monotonic() < end_s, f"the condition was not met within {timeout_s} s"
        time.sleep(0.05)
    return value


def query_database(records_directory, sql, *values):
    with open_for_reading(records_directory) as database:
        return [tuple(row) for row in database.execute(sql, values)]


def read_csv_rows(path):
    with path.open(encoding="utf-8") as file:
        return list(csv.DictReader(file))


class ServiceProcess:
    def __init__(self, process, log_path):
        self.process, self._log_path = process, log_path

    @property
    def log_text(self):
        return self._log_path.read_text()

    def get_response(self, path):
        assert self.process.poll() is None, self.log_text
        url = wait_until(lambda: self.process.poll() is not None or re.search(r"health are on (\S+)", self.log_text))
        assert url is not True, self.log_text
        try:
            with _OPENER_WITHOUT_PROXY.open(url[1] + path, timeout=30) as response:
                return response.status, response.read().decode()
        except urllib.error.HTTPError as error:
            return error.code, error.read().decode()

    def get_health(self):
        return json.loads(self.get_response("/health")[1])

    def get_alarm_codes(self):
        return {alarm["cause"] for alarm in self.get_health()["alarms"]}

    def get_sorted_count(self):
        return self.get_health()["totals"]["outcomes"].get("sorted", 0)

    def wait_for_sorted_fruit(self, fruit_count):
        """Wait until `fruit_count` more fruit have been sorted."""
        initial_count = self.get_sorted_count()
        wait_until(lambda: self.get_sorted_count() >= initial_count + fruit_count)

    def stop(self):
        self.process.send_signal(signal.SIGTERM)
        output, _ = self.process.communicate(timeout=60)
        assert self.process.returncode == 0, self.log_text
        assert "Traceback" not in self.log_text
        return json.loads(output)


@contextmanager
def start_service(config_path, *options, command_prefix=()):
    log_path = config_path.with_suffix(".log")
    command = [*command_prefix, sys.executable, "-m", "sorter", "run", "--config", config_path, "--json", *options]
    with log_path.open("w") as file, subprocess.Popen(command, stdout=subprocess.PIPE, stderr=file) as process:
        try:
            yield ServiceProcess(process, log_path)
        finally:
            process.kill()
