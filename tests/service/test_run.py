"""`sorter run` in real time, between a stream on loopback and a board behind a pseudo-terminal."""

import json
import random
import signal
import time
from collections import Counter
from functools import partial

from prometheus_client.parser import text_string_to_metric_families

from sorter.simulator.board_model import HEALTHY_OUTPUT
from tests.service.service_process import query_database, read_csv_rows, start_service, wait_until


def get_active_outputs(hardware):
    with hardware.board.lock_device() as board:
        return {output for output, is_on in {edge.output: edge.is_on for edge in board.edges}.items() if is_on}


def has_alarm(service, cause, phrase):
    return any(alarm["cause"] == cause and phrase in alarm["text"] for alarm in service.get_health()["alarms"])


def has_stored_fruit(records, session, fruit_count):
    return query_database(records, "SELECT count(*) FROM fruit WHERE session = ?", session)[0][0] >= fruit_count


def test_live_stream_is_sorted_and_recorded_until_sigterm(hardware, sorter, tmp_path):
    live_csv, recording, records = tmp_path / "live.csv", tmp_path / "recording", tmp_path / "line.records"
    options = ("--csv", live_csv, "--record", recording, "--batch", "lot 7", "--variety", "ghars")
    with start_service(hardware.config_path, *options) as service:
        service.wait_for_sorted_fruit(30)
        wait_until(lambda: service.get_response("/health")[0] == 200 and HEALTHY_OUTPUT in get_active_outputs(hardware))
        metrics = {
            family.name: family.samples
            for family in text_string_to_metric_families(service.get_response("/metrics")[1])
        }
        assert "another sorter is running this line" in sorter("run", "--config", hardware.config_path, status=2).stderr

        connections = hardware.stream.connection_count
        findings = json.loads(sorter("doctor", "--config", hardware.config_path, "--json").stdout)["findings"]
        assert {result["check"] for result in findings if result["verdict"] == "skipped"} == {
            "back end",
            "board",
            "camera",
        }
        assert hardware.stream.connection_count == connections
        summary = service.stop()

    assert {sample.labels["outcome"]: sample.value for sample in metrics["sorter_fruit"]}["sorted"] >= 30
    assert metrics["sorter_info"][0].labels["batch"] == "lot 7"
    wait_until(lambda: not get_active_outputs(hardware))
    correct_count, wrong_count, _ = hardware.count_outcomes()
    assert wrong_count == 0
    assert 0 <= correct_count - summary["outcomes"]["sorted"] <= 2  # A pulse may begin as the link closes.

    rows = read_csv_rows(live_csv)
    assert [int(row["id"]) for row in rows] == list(range(1, summary["fruit"] + 1))
    assert Counter(row["outlet"] for row in rows) == summary["outlets"]
    report = json.loads(sorter("report", "--config", hardware.config_path, "--json").stdout)
    assert (report["name"], report["declared_variety"]) == ("lot 7", "Ghars")
    assert {row["outlet"]: row["fruit"] for row in report["outlets"]} == summary["outlets"]
    confirmed = query_database(
        records, "SELECT DISTINCT outlet, rule, board FROM fruit WHERE outcome = 'sorted' ORDER BY 1"
    )
    assert confirmed == [("Deglet Nour", 1, "sorted"), ("Tantboucht", 2, "sorted")]
    assert query_database(records, "SELECT stopped FROM sessions") == [(1,)]

    sorter("replay", recording, "--csv", tmp_path / "again.csv")
    replayed_rows = read_csv_rows(tmp_path / "again.csv")
    assert [row["variety"] for row in replayed_rows] == [row["variety"] for row in rows]


def test_service_waits_for_devices_and_recovers_from_each_camera_fault(hardware, tmp_path):
    port = tmp_path / "port"
    hardware.config_path.write_text(hardware.config_path.read_text().replace(hardware.board.port, str(port)))
    hardware.stream.fault = "unplugged"
    with start_service(hardware.config_path) as service:
        wait_until(lambda: service.get_alarm_codes() == {"camera", "board"})
        assert service.get_response("/health")[0] == 503
        assert service.get_health()["state"] == "waiting"
        hardware.stream.fault = None
        port.symlink_to(hardware.board.port)
        service.wait_for_sorted_fruit(2)
        for fault, cause, phrase in (("unplugged", "camera", "cable"), ("black", "picture", "black")):
            hardware.stream.fault = fault
            wait_until(partial(has_alarm, service, cause, phrase))
            assert service.get_health()["state"] == "fault"
            hardware.stream.fault = None
            wait_until(lambda: service.get_health()["state"] == "sorting")
        connections, hardware.stream.fault = hardware.stream.connection_count, "frozen"
        wait_until(lambda: hardware.stream.connection_count > connections)
        hardware.stream.fault = None
        wait_until(lambda: service.get_health()["state"] == "sorting")
        service.wait_for_sorted_fruit(2)
        service.stop()
    assert hardware.count_outcomes()[1] == 0
    clips = {clip.name.rpartition("-")[2] for clip in (tmp_path / "line.records/alarms").iterdir()}
    assert "picture" in clips


def test_signals_reload_the_recipe_and_cleaning_mode_survives_a_restart(hardware, tmp_path):
    recipe = tmp_path / "recipe.yaml"
    with start_service(hardware.config_path) as service:
        service.wait_for_sorted_fruit(1)
        first_recipe_id = service.get_health()["recipe"]
        recipe.write_text("rules: [{outlet: Tantbucht}]\n")
        service.process.send_signal(signal.SIGHUP)
        wait_until(lambda: "reload" in service.get_alarm_codes())
        assert "Did you mean 'Tantboucht'?" in service.log_text
        assert service.get_health()["recipe"] == first_recipe_id
        service.wait_for_sorted_fruit(2)

        recipe.write_text("rules: [{outlet: Tantboucht, variety: Tantboucht}]\n")
        service.process.send_signal(signal.SIGHUP)
        wait_until(
            lambda: service.get_health()["recipe"] != first_recipe_id and "reload" not in service.get_alarm_codes()
        )
        wait_until(lambda: service.get_health()["totals"]["outcomes"].get("passed"))

        service.process.send_signal(signal.SIGUSR1)
        wait_until(lambda: service.get_health()["state"] == "cleaning")
        service.stop()
    pulse_count = len(hardware.board.get_pulses())
    with start_service(hardware.config_path) as service:  # A restart must not enable the valves.
        wait_until(lambda: service.get_health()["totals"]["frames"] > 40)
        assert service.get_health()["state"] == "cleaning"
        assert len(hardware.board.get_pulses()) == pulse_count
        service.process.send_signal(signal.SIGUSR2)
        service.wait_for_sorted_fruit(2)
        service.stop()
    passed_query = (
        "SELECT DISTINCT variety, recipe != ? FROM fruit JOIN setups ON setup = setups.id WHERE outcome = 'passed'"
    )
    assert query_database(tmp_path / "line.records", passed_query, first_recipe_id) == [("Deglet Nour", 1)]


def test_sigkill_leaves_the_database_consistent_and_records_the_gap(hardware, tmp_path, sorter):
    records, rng, kill_count = tmp_path / "line.records", random.Random(6), 3
    for session in range(1, kill_count + 1):
        with start_service(hardware.config_path, "--record", tmp_path / f"recording{session}") as service:
            service.wait_for_sorted_fruit(3)
            time.sleep(rng.uniform(0, 0.5))
            wait_until(partial(has_stored_fruit, records, session, service.get_health()["totals"]["fruit"]))
            time.sleep(rng.uniform(0, 0.4))
            service.process.kill()
        assert query_database(records, "PRAGMA integrity_check") == [("ok",)]
    wait_until(lambda: not get_active_outputs(hardware))
    with start_service(hardware.config_path) as service:
        service.get_health()
        service.stop()
    assert query_database(records, "SELECT session FROM events WHERE kind = 'gap'") == [(1,), (2,), (3,)]
    assert query_database(records, "SELECT count(*) FROM fruit WHERE board = 'unknown'")[0][0] >= kill_count
    assert query_database(records, "SELECT count(*) FROM fruit") == query_database(
        records, "SELECT sum(fruit) FROM totals"
    )
    assert json.loads(sorter("replay", tmp_path / "recording1", "--json").stdout)["fruit"] >= 3


def test_doctor_passes_valid_parts_and_gives_remedies_for_the_others(hardware, sorter):
    def run_doctor(*options, status):
        result = json.loads(
            sorter("doctor", "--config", hardware.config_path, "--json", *options, status=status).stdout
        )
        return {finding["check"]: (finding["verdict"], finding["text"]) for finding in result["findings"]}

    valid_settings = hardware.config_path.read_text()
    hardware.config_path.write_text(valid_settings.replace("camera:\n", "camera:\n  frames_per_s: 60\n"))
    results = run_doctor("--top-speed-mm-s", 9000, status=1)
    assert {check for check, (verdict, _) in results.items() if verdict == "fail"} == {"camera", "reach"}
    assert [results[check][0] for check in ("settings", "disk", "back end", "board")] == ["ok"] * 4
    assert "640×256 at 20." in results["camera"][1] or "640×256 at 19." in results["camera"][1]
    assert "Move it to" in results["reach"][1]
    assert not hardware.board.get_pulses()

    hardware.stream.fault = "unplugged"
    hardware.config_path.write_text(valid_settings.replace("[2, 3]", "[2, 99]"))
    results = run_doctor(status=1)
    assert "cannot be opened" in results["camera"][1]
    assert "only channels 0 to 31" in results["board"][1]

    hardware.config_path.write_text(valid_settings.replace("lanes", "lames"))
    assert "Did you mean 'lanes'?" in run_doctor(status=2)["settings"][1]


def test_record_fires_nothing_and_a_replay_in_real_time_drives_the_board(hardware, sorter, tmp_path):
    recording = tmp_path / "recording"
    sorter("record", "--config", hardware.config_path, "--out", recording, "--seconds", 4)
    assert "exists already" in sorter("record", "--config", hardware.config_path, "--out", recording, status=2).stderr
    assert json.loads(sorter("replay", recording, "--json").stdout)["outcomes"]["sorted"] > 10
    assert not hardware.board.get_pulses()
    summary = json.loads(sorter("replay", recording, "--realtime", "--config", hardware.config_path, "--json").stdout)
    assert summary["seconds"] > 3.5
    assert len(hardware.board.get_pulses()) >= summary["outcomes"]["sorted"] > 0
