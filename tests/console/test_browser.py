"""The operator's six tasks, in Chromium, on the simulated line."""

import re
import shutil
import threading
from functools import partial

import pytest
from playwright.sync_api import expect, sync_playwright

from sorter.alarms import Alarm, AlarmCode
from sorter.console.demo_line import open_demo_line
from sorter.runtime.status import LineMode
from sorter.settings.line import LineSettings
from sorter.settings.reader import read_yaml
from sorter.simulator.demo import DemoConfig
from tests.service import service_process

TIMEOUT_MS = 300_000
HTML_TEXT = "<img src=x onerror=alert(1)> دفعة"

wait_until = partial(service_process.wait_until, timeout_s=TIMEOUT_MS / 1000)


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("needs Chromium on PATH")
    expect.set_options(timeout=TIMEOUT_MS)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


@pytest.fixture(scope="module")
def running_line(browser, tmp_path_factory):
    stop_event = threading.Event()
    with open_demo_line(
        DemoConfig(speed_mm_s=500, fruit_per_s=6), tmp_path_factory.mktemp("demo_line"), 0
    ) as demo_line:
        line_thread = threading.Thread(target=demo_line.run, args=[stop_event.is_set])
        line_thread.start()
        yield demo_line
        stop_event.set()
        line_thread.join()


@pytest.fixture
def demo_line(running_line):
    running_line.belt.feed.selection = ":mixed"
    running_line.line.client.set_mode(LineMode.SORTING)
    return running_line


@pytest.fixture
def open_page(browser):
    contexts, errors = [], []

    def check_console_message(message):
        if message.type == "error" and "status of 4" not in message.text:  # Chromium logs expected 4xx responses too.
            errors.append(message.text)

    def check_request(request):
        if not request.url.startswith(("http://127.0.0.1:", "data:")):
            errors.append(request.url)

    def open_url(url, locale="en"):
        contexts.append(browser.new_context(locale=locale, viewport={"width": 1180, "height": 820}))
        page = contexts[-1].new_page()
        page.set_default_timeout(TIMEOUT_MS)
        page.on("pageerror", lambda error: errors.append(str(error)))
        page.on("dialog", lambda dialog: errors.append("an injected script ran"))
        page.on("console", check_console_message)
        page.on("request", check_request)
        page.goto(url)
        return page

    yield open_url
    for context in contexts:
        context.close()
    assert not errors


def click_button(container, name):
    container.get_by_role("button", name=name, exact=True).click()


def get_records(demo_line):
    return demo_line.line.client.get_recent_records()


def has_driver_report(record):
    return record.driver_outcome and record.decision.command


def test_live_page_shows_state_detections_totals_and_alarms(demo_line, open_page):
    page = open_page(demo_line.url)
    expect(page.locator("h1")).to_have_text("Sorting")
    expect(page.locator(".detection .outlet-label").first).to_be_attached()
    expect(page.locator(".stat", has_text="belt, m/s").locator("strong")).to_have_text(re.compile(r"0\.(49|50|51)"))
    expect(page.locator(".distribution > strong").first).to_have_text(re.compile(r"[1-9]\d*"))
    expect(page.locator(".recent .tile")).to_have_count(10)
    expect(page.locator(".histogram i").first).to_be_attached()

    demo_line.line.service_alarms = [Alarm(AlarmCode.RELOAD, HTML_TEXT)]
    expect(page.locator(".alarm", has_text="Have the file corrected")).to_contain_text(HTML_TEXT)
    demo_line.line.service_alarms = []


def test_batch_can_be_started_stopped_and_reported(demo_line, open_page):
    page = open_page(f"{demo_line.url}/#batches")
    page.get_by_label("Name").fill(HTML_TEXT)
    page.get_by_label("Recipe").select_option("By length")
    click_button(page, "Start batch")
    expect(page.locator(".status-bar")).to_contain_text(f"{HTML_TEXT}RecipeBy length")

    def count_batch_fruit():
        final_records = [record for record in get_records(demo_line) if record.is_final]
        return sum(record.configuration.recipe_id.startswith("By length") for record in final_records)

    wait_until(lambda: count_batch_fruit() > 5)
    click_button(page, "Stop batch")
    expect(page.locator(".status-bar")).to_contain_text("BatchNone")
    click_button(page.get_by_role("row").filter(has_text=HTML_TEXT), "Report")
    expect(page.locator("dialog .distribution").first).to_contain_text("%")
    with page.expect_download() as download:
        page.get_by_role("link", name="HTML").click()
    assert re.fullmatch(r"batch-\d+\.html", download.value.suggested_filename)
    assert "&lt;img src=x" in download.value.path().read_text()


def test_recipe_can_be_previewed_applied_and_restored(demo_line, open_page):
    def get_active_min_length_mm():
        return demo_line.line.client.resources.recipe.rules[0].intervals["length_mm"].min

    recipe_path = demo_line.config_path.with_name("Export.yaml")
    recipe_path.write_text(original_text := "# For Marseille.\n" + recipe_path.read_text())
    wait_until(lambda: len(get_records(demo_line)) > 100)
    page = open_page(f"{demo_line.url}/#recipes")
    page.get_by_label("Recipe", exact=True).select_option("Export")
    expect(page.get_by_label("Length from").first).to_have_value("41.5")

    page.get_by_label("Length under").fill("30")
    expect(page.locator(".preview")).to_contain_text("can never match")
    page.get_by_label("Length under").fill("")
    page.get_by_label("Length from").fill("90")
    expect(page.locator(".preview-row", has_text="Extra").locator("strong")).to_have_text("0%")
    assert recipe_path.read_text() == original_text

    click_button(page, "Suggest size limits")
    click_button(page, "Put in the form")
    limit_input = page.get_by_label("Length from").first
    expect(limit_input).to_have_value(re.compile(r"^4[012]"))  # Simulated Deglet Nour are about 41 mm long.
    click_button(page, "Apply")
    expect(page.locator(".toast")).to_have_text("The recipe is in use.")
    assert get_active_min_length_mm() == float(limit_input.input_value())
    assert recipe_path.read_text().startswith("# For Marseille.\n")

    expect(page.get_by_text("In use", exact=True)).to_be_visible()
    click_button(page, "Earlier versions")
    click_button(page, "Restore")
    expect(page.get_by_label("Length from").first).to_have_value("41.5")
    wait_until(lambda: recipe_path.read_text() == original_text and get_active_min_length_mm() == 41.5)


def test_fruit_details_match_the_record(demo_line, open_page):
    page = open_page(f"{demo_line.url}/#fruit")

    def find_fired_record():
        with page.expect_response("**/api/fruit?*") as gallery_response:
            click_button(page, "Refresh")
        fired_records = {record.fruit.id: record for record in get_records(demo_line) if has_driver_report(record)}
        gallery_ids = [fruit["id"] for fruit in gallery_response.value.json()]
        return next((fired_records[fruit_id] for fruit_id in gallery_ids if fruit_id in fired_records), None)

    record = wait_until(find_fired_record)
    page.locator(f".tile[data-id='{record.fruit.id}']").click()
    dialog = page.locator("dialog")
    expect(dialog.locator(".decision .outlet")).to_have_text(record.decision.outlet)
    expect(dialog).to_contain_text(f"Length{record.fruit.measurement.size.length_mm:.1f} mm")
    expect(dialog.locator(".probabilities > bdi").first).to_have_text(record.attributes.prediction.variety)
    expect(dialog).to_contain_text(f"Rule {record.rule_number}")
    expect(dialog).to_contain_text(f"The board confirms that channel {record.decision.command.channel} fired.")


def test_new_variety_can_be_taught_and_activated(demo_line, open_page):
    samples_directory = demo_line.config_path.with_suffix(".records") / "samples"
    original_classes = demo_line.line.client.resources.classifier.classes

    def count_confident_predictions(name):
        records = [record for record in get_records(demo_line) if not record.fruit.exclusion_reason]
        predictions = [record.attributes.prediction for record in records if record.attributes.prediction.known]
        return sum(prediction.variety == name and prediction.confidence > 0.9 for prediction in predictions)

    wait_until(lambda: all(count_confident_predictions(name) >= 6 for name in original_classes))
    page = open_page(f"{demo_line.url}/#teach")
    with page.expect_response("**/top-up"):
        click_button(page, "Fill up from sorted fruit")
    page.get_by_label("Simulated feed").select_option("Barhi")
    wait_until(
        lambda: all(30 < record.fruit.measurement.size.length_mm < 36.5 for record in get_records(demo_line)[-12:])
    )
    page.get_by_label("Run a tray of one kind").fill("برحي")
    click_button(page, "Start tray")
    wait_until(lambda: len(list(samples_directory.glob("برحي/*.png"))) >= 12)
    click_button(page, "Stop tray")

    gallery = page.locator(".card", has_text="Or name the unsure fruit")
    with page.expect_response("**/api/fruit?*") as gallery_response:
        click_button(gallery, "Refresh")
    fruit_id = gallery_response.value.json()[0]["id"]
    gallery.locator(f".tile[data-id='{fruit_id}']").click()
    page.get_by_label("Or name the unsure fruit").fill("برحي")
    click_button(gallery, "Add chosen (1)")
    wait_until(lambda: list(samples_directory.glob(f"برحي/*{fruit_id:08}.png")))

    demo_line.line.client.set_mode(LineMode.PAUSED)  # Frees the CPU for teaching.
    click_button(page, "Train")
    taught_row = page.locator(".model", has_text="on samples left out")
    expect(taught_row.or_(page.locator(".error"))).to_be_visible()
    assert not page.locator(".error").all_inner_texts()
    new_accuracy_pct, old_accuracy_pct = (
        float(text.rstrip("%")) for text in taught_row.locator(".stat strong").all_inner_texts()
    )
    assert old_accuracy_pct <= 83.4  # The previous model knows five of the six classes.
    assert new_accuracy_pct > 60
    demo_line.line.client.set_mode(LineMode.SORTING)
    click_button(taught_row, "Switch to it")
    wait_until(lambda: any(record.attributes.prediction.variety == "برحي" for record in get_records(demo_line)))
    assert read_yaml(demo_line.config_path, LineSettings).model.name.startswith("taught-")
    click_button(page.locator("[data-model=drawn]"), "Switch to it")
    wait_until(lambda: demo_line.line.client.resources.classifier.classes == original_classes)


def test_setup_page_fires_valve_saves_region_and_calibrates(demo_line, open_page):
    page = open_page(f"{demo_line.url}/#setup")
    expect(page.get_by_text("The exposure is good.")).to_be_visible()
    expect(page.get_by_text(re.compile(r"Sharpness \d+"))).to_be_visible()

    page.get_by_role("link", name="Valves").click()
    valve_button = page.locator(".valves", has_text="Dry").get_by_role("button", name="Lane 2")
    expect(valve_button).to_be_disabled()
    click_button(page, "Pause")
    expect(page.locator("h1")).to_have_text("Paused")
    paused_s = demo_line.board.now_s
    wait_until(lambda: demo_line.board.now_s > paused_s + 0.1)  # A pulse that has started completes.
    demo_line.board.device.edges.clear()
    valve_button.click()
    expect(page.locator(".toast")).to_contain_text("channel 7 fired")
    assert [(channel, round(off_s - on_s, 3)) for channel, on_s, off_s in demo_line.board.get_pulses()] == [(7, 0.02)]

    page.get_by_role("link", name="Region and lanes").click()
    edges_px = demo_line.line.client.resources.settings.belt.lane_edges_px
    for handle, (dx_px, dy_px) in ((page.locator(".side").first, (40, 0)), (page.locator(".lane").nth(1), (0, 8))):
        handle.hover()
        box = handle.bounding_box()
        page.mouse.down()
        page.mouse.move(box["x"] + box["width"] / 2 + dx_px, box["y"] + box["height"] / 2 + dy_px)
        page.mouse.up()
    click_button(page, "Save")
    expect(page.locator(".toast")).to_have_text("Saved.")
    belt = read_yaml(demo_line.config_path, LineSettings).belt
    assert belt == demo_line.line.client.resources.settings.belt
    assert belt.roi[0] > 40 and 2 * belt.roi[0] + belt.roi[2] == 960
    assert 8 <= belt.lane_edges_px[1] - edges_px[1] < 20

    page.get_by_role("link", name="Calibration").click()
    click_button(page, "Start calibration")
    click_button(page, "Use this calibration")
    wait_until(lambda: demo_line.line.client.resources.settings.calibration.name != "calibration.yaml")
    assert demo_line.line.client.resources.optics.camera_height_mm == pytest.approx(480, rel=0.01)

    last_fruit_id = get_records(demo_line)[-1].fruit.id
    demo_line.belt.feed.selection = ":mixed"
    click_button(page, "Resume")
    wait_until(
        lambda: any(record.fruit.id > last_fruit_id and has_driver_report(record) for record in get_records(demo_line))
    )


@pytest.mark.parametrize(("locale", "direction", "state"), [("fr", "ltr", "Tri en cours"), ("ar", "rtl", "الفرز جارٍ")])
def test_every_page_fits_in_other_languages(demo_line, open_page, locale, direction, state):
    page = open_page(demo_line.url, locale)
    expect(page.locator("h1")).to_have_text(state)
    assert page.locator("html").get_attribute("dir") == direction
    for link in page.locator("nav > a").all():
        link.click()
        expect(link).to_have_attribute("aria-current", "page")
        expect(page.locator("main .card").first).to_be_visible()
        assert page.locator("main").evaluate("main => main.scrollWidth <= main.clientWidth")


def test_sign_in_enables_controls_and_failed_status_poll_shows_offline(idle_line, open_page, tmp_path):
    for name in ("operator", "viewer"):
        (tmp_path / name).write_text(f"{name} password\n")
    with idle_line.serve_console(password_file=tmp_path / "operator", view_password_file=tmp_path / "viewer") as url:
        page = open_page(url)
        page.get_by_label("Password").fill("viewer password")
        click_button(page, "Sign in")
        expect(page.get_by_role("button", name="Pause")).to_be_disabled()
        click_button(page, "Sign in")
        page.get_by_label("Password").fill("operator password")
        click_button(page.locator("dialog"), "Sign in")
        expect(page.get_by_role("button", name="Pause")).to_be_enabled()
        page.route("**/api/status", lambda route: route.fulfill(status=404, json={}))
        expect(page.locator("h1")).to_have_text("No connection")
        page.close()
