import resource
import tracemalloc
from contextlib import ExitStack, contextmanager

import pytest

from sorter.errors import InputError
from sorter.records.csv_writer import BELT_COLUMNS, get_photo_columns, make_belt_row, open_csv_for_append
from tests.records.factories import make_record
from tests.service.service_process import read_csv_rows

# A format 1 file's header, and the row that it has for `make_record(1)`.
HEADER = (
    b"id,time_s,frame,x_px,y_px,belt_mm,lane,variety,confidence,length_mm,diameter_mm,area_mm2,perimeter_mm,"
    b"eccentricity,volume_mm3,weight_g,lab_l,lab_a,lab_b,delta_e,outlet,outcome"
)
ROW = (
    b"1,0.1000,1,10.00,20.00,50.00,1,Ghars,0.9000,40.50,20.20,600.00,100.00,"
    b"2.000,8000.00,10.00,30.00,10.00,12.00,3.00,big,sorted"
)
COLUMNS = HEADER.decode().split(",")
BOM = b"\xef\xbb\xbf"


@pytest.fixture
def csv_path(tmp_path):
    return tmp_path / "live.csv"


def append_row(path, columns=COLUMNS, **extra_cells):
    with open_csv_for_append(path, [*columns, *extra_cells]) as writer:
        writer.write_row(make_belt_row(make_record(1), 0) | extra_cells)


@contextmanager
def limit_file_size(max_bytes):
    """Writes beyond `max_bytes` raise OSError, as on a full disk."""
    original_limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (max_bytes, original_limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, original_limits)


def test_new_file_has_format_1_column_order_and_values(csv_path):
    append_row(csv_path, [column for column in BELT_COLUMNS if column in COLUMNS])
    assert csv_path.read_bytes() == HEADER + b"\n" + ROW + b"\n"


@pytest.mark.parametrize("prefix", [b"", BOM])
@pytest.mark.parametrize("line_ending", [b"\n", b"\r\n"])
def test_new_column_is_appended_and_bom_and_line_endings_are_preserved(csv_path, prefix, line_ending):
    csv_path.write_bytes(prefix + line_ending.join([HEADER, ROW, b""]))
    for _ in range(2):
        append_row(csv_path, maturity="ripe")
    expected_lines = [HEADER + b",maturity", ROW + b",", ROW + b",ripe", ROW + b",ripe", b""]
    assert csv_path.read_bytes() == prefix + line_ending.join(expected_lines)


def test_changed_traits_give_union_of_columns(csv_path):
    append_row(csv_path, maturity="ripe")
    append_row(csv_path, skin="loose")
    assert [(row["maturity"], row["skin"]) for row in read_csv_rows(csv_path)] == [("ripe", ""), ("", "loose")]


def test_subset_of_columns_in_other_order_needs_no_rewrite(csv_path):
    append_row(csv_path, maturity="ripe")
    inode = csv_path.stat().st_ino
    append_row(csv_path, COLUMNS[::-1])
    assert csv_path.stat().st_ino == inode
    assert csv_path.read_bytes().splitlines()[1:] == [ROW + b",ripe", ROW + b","]


@pytest.mark.parametrize("variety", [b'"a ""quoted"",\nmultiline\n\nname"', b"D\xe9glet", b"\0\0"])
def test_unusual_cell_is_copied_unchanged(csv_path, variety):
    row = ROW.replace(b"Ghars", variety)
    csv_path.write_bytes(b"\n".join([HEADER, row, b"", ROW, b""]))
    append_row(csv_path, maturity="ripe")
    assert csv_path.read_bytes() == b"\n".join(
        [HEADER + b",maturity", row + b",", b"", ROW + b",", ROW + b",ripe", b""]
    )


@pytest.mark.parametrize("extra_cells", [{}, {"maturity": "ripe"}])
@pytest.mark.parametrize(("truncated_cell", "expected_variety"), [(b"Gha", "Gha"), (b'"Nour, Deg', "Nour, Deg")])
def test_truncated_last_row_is_kept_and_terminated(csv_path, truncated_cell, expected_variety, extra_cells):
    csv_path.write_bytes(b"\n".join([HEADER, ROW, ROW.partition(b"Ghars")[0] + truncated_cell]))
    append_row(csv_path, **extra_cells)
    rows = read_csv_rows(csv_path)
    assert [row["variety"] for row in rows] == ["Ghars", expected_variety, "Ghars"]
    assert [row["outcome"] for row in rows] == ["sorted", None, "sorted"]
    assert rows[-1].items() >= extra_cells.items()


def test_migration_memory_is_independent_of_row_count(csv_path):
    csv_path.write_bytes(HEADER + b"\n" + (ROW + b"\n") * 50_000)
    tracemalloc.start()
    try:
        append_row(csv_path, maturity="ripe")
        _, peak_bytes = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak_bytes < csv_path.stat().st_size / 5
    assert csv_path.read_bytes().count(ROW + b",\n") == 50_000


def test_migration_on_full_disk_keeps_file_and_appends_existing_columns(csv_path, caplog):
    original_content = HEADER + b"\n" + (ROW + b"\n") * 1000
    csv_path.write_bytes(original_content)
    with limit_file_size(len(original_content) + 500):
        append_row(csv_path, maturity="ripe")
    assert csv_path.read_bytes() == original_content + ROW + b"\n"
    assert list(csv_path.parent.iterdir()) == [csv_path]
    assert "maturity" in caplog.text
    append_row(csv_path, maturity="ripe")
    assert [row["maturity"] for row in read_csv_rows(csv_path)] == [""] * 1001 + ["ripe"]


def test_header_that_failed_on_full_disk_is_written_with_first_row(csv_path):
    with ExitStack() as stack:
        with limit_file_size(10):
            writer = stack.enter_context(open_csv_for_append(csv_path, COLUMNS))
        writer.write_row(make_belt_row(make_record(1), 0))
    assert csv_path.read_bytes() == HEADER + b"\n" + ROW + b"\n"


@pytest.mark.parametrize(
    "content",
    [
        b"name,price\ndates,3\n",
        ",".join(get_photo_columns()).encode() + b"\n",
        HEADER + b",id\n",
        HEADER + b",note\r" + ROW + b",\r",
        HEADER.decode().encode("utf-16"),
        b"\x89PNG\r\n\x1a\n\0\0",
        b"x" * 200_000,
    ],
    ids=["unrelated", "photos", "duplicate column", "CR line endings", "UTF-16", "binary", "no line ending"],
)
def test_other_file_raises_input_error_and_is_not_modified(csv_path, content):
    csv_path.write_bytes(content)
    with pytest.raises(InputError, match="is not a fruit table"):
        append_row(csv_path)
    assert csv_path.read_bytes() == content
