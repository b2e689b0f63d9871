from collections import Counter

import cv2
import numpy as np
import pytest

from sorter.console.record_cache import RecordCache
from sorter.console.serialization import measure_image_quality
from sorter.console.settings_file import SettingsFile
from sorter.measures import CONDITION_MEASURES, MEASURES
from sorter.runtime.status import LineMode
from sorter.settings.line import LineSettings
from sorter.settings.reader import read_yaml
from tests.service.service_process import wait_until


@pytest.fixture
def paused_line(idle_line):
    idle_line.client.set_mode(LineMode.PAUSED)
    yield idle_line
    idle_line.client.set_mode(LineMode.SORTING)


def test_unknown_path_returns_json_error(api):
    response = api.get("nothing")
    assert (response.status_code, response.json()) == (404, {"error": "Not Found.", "word": None})


def test_update_settings_sets_key_in_empty_section(tmp_path):
    (config_path := tmp_path / "line.yaml").write_text("belt:\n  # lanes: 2\nconsole:\n")
    with SettingsFile(config_path).update_settings({"belt.roi": [0, 0, 64, 32]}) as settings:
        assert (settings.belt.roi, settings.console.port) == ((0, 0, 64, 32), 8080)


def test_preview_of_active_recipe_matches_recorded_outlets(idle_line, api):
    recipe = api.get("recipes/Export").json()["recipe"]
    preview = api.post("preview", json={"recipe": recipe}).json()
    records = idle_line.client.get_recent_records()
    expected_counts = Counter(record.decision.outlet for record in records)
    assert len(expected_counts) == 5
    assert {outlet: totals["fruit"] for outlet, totals in preview["edited"].items()} == expected_counts
    assert preview["edited"] == preview["in_force"]
    expected_kg = sum(record.attributes.weight_g for record in records) / 1000
    assert sum(totals["weight_kg"] for totals in preview["edited"].values()) == pytest.approx(expected_kg)


@pytest.mark.parametrize("seed", range(6))
def test_suggested_limits_give_requested_proportions(api, seed):
    outlets, proportions = ["Extra", "Class I", "Dry"], np.random.default_rng(seed).integers(10, 60, 3)
    request = {
        "measure": ("length_mm", "diameter_mm", "weight_g")[seed % 3],
        "by_weight": seed >= 3,
        "shares": [{"outlet": outlet, "share": int(proportions[index])} for index, outlet in enumerate(outlets)],
    }
    rules = api.post("suggestion", json=request).json()["rules"]
    totals = api.post("preview", json={"recipe": {"rules": rules}}).json()["edited"]
    amounts = np.array([totals[outlet]["weight_kg" if request["by_weight"] else "fruit"] for outlet in outlets])
    assert amounts / amounts.sum() == pytest.approx(proportions / proportions.sum(), abs=0.025)


def test_suggestion_rejects_measure_without_histogram(api):
    targets = [{"outlet": outlet, "share": 50} for outlet in ("Extra", "Dry")]
    response = api.post("suggestion", json={"measure": "lab_l", "shares": targets})
    assert response.status_code == 400
    assert "length_mm" in response.json()["error"]


def test_status_and_fruit_details_list_the_declared_measures(api):
    measures = {measure["name"]: measure for measure in api.get("status").json()["measures"]}
    assert measures.keys() == CONDITION_MEASURES.keys()
    expected = {"name": "area_mm2", "unit": "mm2", "decimals": 0, "requires_scale": True, "has_histogram": False}
    assert measures["area_mm2"] == expected
    fruit_id = api.get("fruit").json()[0]["id"]
    assert list(api.get(f"fruit/{fruit_id}").json()["measures"]) == [measure.name for measure in MEASURES]


@pytest.mark.parametrize(
    ("recipe", "message"),
    [
        ({"rules": [{"outlet": "Extre"}]}, "Did you mean 'Extra'?"),
        ({"rules": [{"outlet": "Extra"}, {"outlet": "Dry"}]}, "rules[2]: can never match"),
        ({"rules": [{"outlet": "Extra", "length_mm": {"min": None}}]}, "length_mm.min"),
        ({"min_confidence": None}, "min_confidence"),
        ({"rules.x": 1, "rules": 3}, "unknown key"),
        ({"rules": 3}, "rules"),
    ],
)
def test_invalid_recipe_is_rejected_and_not_saved(api, recipe, message):
    original = api.get("recipes/Export").json()
    response = api.put("recipes/Export", json={"recipe": recipe, "based_on": original["revision"]})
    assert response.status_code == 400
    assert message in response.json()["error"]
    assert api.get("recipes/Export").json() == original


def test_stale_revision_does_not_overwrite_external_edit(idle_line, api):
    path, original = idle_line.config_path.with_name("By length.yaml"), api.get("recipes/By length").json()
    path.write_text(path.read_text().replace("min: 45", "min: 46"))
    stale_request = {"recipe": original["recipe"], "based_on": original["revision"]}
    assert api.put("recipes/By length", json=stale_request).json()["word"] == "refused.changed"
    assert api.get("recipes/By length").json()["recipe"]["rules"][0]["length_mm"] == {"min": 46}


def test_new_recipe_does_not_overwrite_existing_files(idle_line, api):
    assert api.get("recipes").json()["names"] == ["By length", "Export"]
    for name in ("line", "calibration", "Export"):
        assert api.put(f"recipes/{name}", json={"recipe": {}}).json()["word"] == "refused.taken"
    assert api.put("recipes/تصدير 2", json={"recipe": {"default_outlet": "no"}}).status_code == 204
    assert api.get("recipes/تصدير 2").json()["recipe"]["default_outlet"] == "no"
    idle_line.config_path.with_name("تصدير 2.yaml").unlink()


@pytest.mark.parametrize("name", ["", " ", "..", "../up", "a/b", "a\\b", ".hidden", "two\nlines", "x" * 51, "--"])
def test_class_name_that_is_unsafe_as_directory_name_is_rejected(api, name):
    assert api.put("tray", json={"name": name}).json()["word"] == "refused.name"


def test_relabeling_moves_sample_to_new_class(api):
    fruit_ids = [fruit["id"] for fruit in api.get("fruit", params={"most": 2}).json()]
    api.post("samples", json={"name": "=1+1 <b>", "fruit": fruit_ids})
    api.post("samples", json={"name": "deglet nour", "fruit": fruit_ids[:1]})
    sample_counts = api.get("teaching").json()["samples"]
    assert {name: count for name, count in sample_counts.items() if count} == {"=1+1 <b>": 1, "Deglet Nour": 1}
    (sample,) = api.get("samples/=1+1 <b>").json()
    assert api.request("DELETE", "samples/=1+1 <b>", json={"ids": []}).status_code == 204
    assert api.get("samples/=1+1 <b>").json() == [sample]
    assert api.request("DELETE", "samples/=1+1 <b>", json={}).status_code == 204
    assert "=1+1 <b>" not in api.get("teaching").json()["samples"]
    assert api.post("teaching").json()["word"] == "refused.few_classes"


def test_invalid_batch_name_does_not_change_recipe(idle_line, api):
    assert api.post("batches", json={"name": "x" * 81, "recipe": "By length"}).status_code == 400
    assert idle_line.client.resources.settings.recipe.name == "Export.yaml"


def test_report_and_calibration_target_can_be_downloaded(api):
    batch = api.get("batches").json()[0]
    assert f"total,,,,,,,{batch['fruit']}," in api.get(f"batches/{batch['id']}/report.csv").text
    assert api.get("batches/999").status_code == 404
    assert api.get("target.pdf").content.startswith(b"%PDF")


@pytest.mark.parametrize(
    ("method", "path", "body"),
    [
        ("POST", "valve-test", {"outlet": "Dry", "lane": 1}),
        ("PUT", "region", {"roi": [0, 0, 960, 540], "lane_edges_px": [0, 180, 360, 540]}),
        ("POST", "calibration", {}),
    ],
)
def test_setup_request_is_rejected_while_sorting(api, method, path, body):
    assert api.request(method, path, json=body).json()["word"] == "refused.sorting"


@pytest.mark.parametrize(
    ("roi", "edges_px", "message"),
    [
        ([0, 0, 900, 540], [0, 180, 360, 540], "timed from the region"),
        ([0, 0, 960, 540], [0, 360, 180, 540], "in order"),
        ([0, 50, 960, 400], [0, 180, 360, 440], "in order"),
        ([0, 0, 960, 540], [0, 540], "in order"),
        ([0, 0, 960, 600], [0, 180, 360, 540], "outside"),
    ],
)
def test_invalid_region_is_rejected_and_not_saved(paused_line, api, roi, edges_px, message):
    original_text, original_belt = paused_line.config_path.read_text(), paused_line.client.resources.settings.belt
    assert message in api.put("region", json={"roi": roi, "lane_edges_px": edges_px}).json()["error"]
    assert paused_line.config_path.read_text() == original_text
    assert paused_line.client.resources.settings.belt == original_belt


def test_fruit_ids_and_odometer_continue_after_region_change(paused_line, api):
    last_fruit = paused_line.client.get_recent_records()[-1].fruit
    assert api.put("region", json={"roi": [40, 10, 880, 520], "lane_edges_px": [26, 188, 352, 515]}).status_code == 204
    api.put("mode", json={"mode": "sorting"})
    paused_line.feed_frames(40)
    new_fruit = [record.fruit for record in paused_line.client.get_recent_records() if record.fruit.id > last_fruit.id]
    assert len(new_fruit) > 20
    assert new_fruit[-1].odometer_mm > last_fruit.odometer_mm + 500
    assert api.get("counts").json()["batch"]["fruit"] == new_fruit[-1].id


def test_update_settings_preserves_comments_literals_and_file_mode(tmp_path):
    text = "# Line 1\nmm_per_px: 1e-1  # measured\nbelt:\n  lanes: 02\noutlets:\n  no: {distance_mm: 010, "
    text += "channels: [0, 1], delay_ms: 5, pulse_ms: 20}\n"
    (path := tmp_path / "line.yaml").write_bytes(b"\xef\xbb\xbf" + text.replace("\n", "\r\n").encode())
    path.chmod(0o600)
    original = read_yaml(path, LineSettings)
    with SettingsFile(path).update_settings({"belt.roi": [0, 0, 64, 64], "recipe": "010"}):
        pass
    updated = read_yaml(path, LineSettings)
    assert (updated.outlets, updated.mm_per_px, updated.belt.lanes) == (original.outlets, 0.1, 2)
    assert (updated.belt.roi, updated.recipe) == ((0, 0, 64, 64), tmp_path / "010")
    assert "# measured" in path.read_text()
    assert path.stat().st_mode & 0o777 == 0o600


def test_image_quality_reflects_blur_and_brightness():
    image = np.full((540, 960, 3), 200, np.uint8)
    cv2.ellipse(image, (480, 270), (50, 25), 30, 0, 360, (40, 70, 130), cv2.FILLED, cv2.LINE_AA)
    blurred_images = [cv2.GaussianBlur(image, (0, 0), sigma) for sigma in (0.5, 1, 2, 4)]
    assert all(np.diff([measure_image_quality(blurred, None)["sharpness"] for blurred in blurred_images]) < -0.05)
    scaled_images = [cv2.convertScaleAbs(image, alpha=gain) for gain in (0.3, 1, 1.5)]
    assert [measure_image_quality(scaled, None)["exposure"] for scaled in scaled_images] == ["dark", "good", "bright"]


def test_batch_declares_variety_until_it_stops(api):
    assert api.post("batches", json={"name": "lot", "variety": "Gars", "recipe": "By length"}).status_code == 400
    assert api.post("batches", json={"name": "lot", "variety": "ghars"}).status_code == 204
    status = api.get("status").json()
    assert (status["batch_variety"], status["recipe_name"]) == ("Ghars", "Export")
    api.post("batches/stop")
    assert api.get("status").json()["batch_variety"] is None


def test_failed_worker_is_reported_as_fault_in_status(open_idle_line, connect_api, monkeypatch):
    def raise_error(cache):
        raise RuntimeError("injected")

    monkeypatch.setattr(RecordCache, "_poll_records", raise_error)
    with open_idle_line() as line:
        line.feed_frames(1)  # Before the line has sorted, a fault gives the state `waiting`.
        with line.serve_console() as url:
            api = connect_api(url)
            wait_until(lambda: "The record cache thread failed with RuntimeError." in api.get("status").text)
            status = api.get("status").json()
    assert (status["state"], status["faults"]) == ("fault", ["worker"])
    assert [alarm["cause"] for alarm in status["alarms"]] == ["worker"]
