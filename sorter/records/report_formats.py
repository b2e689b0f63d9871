"""Formats a batch report as text, HTML or CSV."""

from collections.abc import Iterator
from contextlib import ExitStack
from datetime import datetime
from importlib.resources import files
from pathlib import Path

import jinja2

from sorter.files import write_atomically
from sorter.measures import HISTOGRAM_MEASURES
from sorter.records.csv_writer import CsvRow, create_csv
from sorter.records.report import ReportData

REPORT_COLUMNS = ("section", "outlet", "variety", "outcome", "from", "time", "minutes", "fruit", "weight_kg")
OUTCOME_DESCRIPTIONS = {
    "passed": "The recipe chose the default outlet",
    "unsure": "The model's confidence was too low",
    "unknown": "It belongs to none of the model's classes",
    "cut_off": "No frame showed the whole fruit",
    "merged": "Several fruit that could not be separated",
    "slipped": "It moved on the belt",
    "straddling": "It lay across two lanes",
    "crowded": "Too close to a neighbour to be ejected alone",
    "late": "Decided too late for its diverter",
    "stopped": "The belt was too slow at its diverter",
    "fault": "A fault of camera, board or computer",
}


def save_report(report: ReportData, html: Path | None, csv: Path | None) -> None:
    with ExitStack() as stack:  # An error while writing either file leaves both unchanged.
        if html:
            stack.enter_context(write_atomically(html)).write_text(render_report_html(report), encoding="utf-8")
        if csv:
            writer = stack.enter_context(create_csv(csv, REPORT_COLUMNS))
            for row in generate_report_rows(report):
                writer.write_row(row)


def render_report_html(report: ReportData) -> str:
    """The page is self-contained, and has no scripts."""
    jinja = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True)
    jinja.filters |= {"format_time": _format_time, "format_count": "{:,}".format}
    jinja.globals.update(outcome_descriptions=OUTCOME_DESCRIPTIONS, measures=HISTOGRAM_MEASURES)
    template = jinja.from_string((files("sorter.records") / "report.html").read_text(encoding="utf-8"))
    return template.render(batch=report, title=_format_title(report))


def generate_report_rows(report: ReportData) -> Iterator[CsvRow]:
    yield {"section": "total", "fruit": report["fruit"], "weight_kg": report["weight_kg"]}
    for section in ("outlets", "varieties", "outlet_varieties", "rejections"):
        yield from ({"section": section, **row} for row in report[section])
    for measure, bins in (report["sizes"] | report.get("blemishes", {})).items():
        yield from ({"section": measure, **row} for row in bins)
    for period in map(dict, report["throughput"]):
        yield {"section": "throughput", "time": _format_time(period.pop("unix_s")), **period}


def format_report(report: ReportData) -> str:
    lines = [f"{_format_title(report)}: {report['fruit']} fruit, about {report['weight_kg']:.1f} kg"]
    for section, key in (("outlets", "outlet"), ("varieties", "variety"), ("rejections", "outcome")):
        lines.append(f"{section.capitalize()}:")
        lines += [f"  {row[key]:<24}{row['fruit']:>10}{row['weight_kg']:>12.1f} kg" for row in report[section]]
    for measure, bins in report.get("blemishes", {}).items():
        lines.append(f"Blemishes, by {measure}:")
        lines += [f"  from {row['from']:<19}{row['fruit']:>10}" for row in bins]
    return "\n".join(lines)


def format_batches(batches: list[ReportData]) -> str:
    return "\n".join(
        f"#{batch['id']:<5}{_format_time(batch['started_unix_s'])}"
        f"{batch['fruit']:>11} fruit{batch['weight_kg']:>11.1f} kg  {batch['name']}"
        for batch in batches
    )


def _format_title(report: ReportData) -> str:
    return f"Batch {report['name']}" if report["name"] else f"Batch #{report['id']}"


def _format_time(unix_s: float) -> str:
    return datetime.fromtimestamp(unix_s).astimezone().isoformat(" ", "seconds")
