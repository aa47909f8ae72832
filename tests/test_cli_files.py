"""Files as people save them read as the clean file does, or name what is wrong."""

import datetime
import gzip

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from hornbeam.cli.cells import Reader
from hornbeam.cli.database import connect
from hornbeam.cli.source import open_source
from hornbeam.cli.training import read_training_data
from hornbeam.data.reading import read_table
from hornbeam.errors import HornbeamError

pytestmark = pytest.mark.filterwarnings("ignore:Skipped", "ignore:Took line")

TABLE = pd.DataFrame(
    {
        "price": [1234.5, np.nan, -0.25, 7.0],
        "town": ["Zürich", "a, b; c", None, "Oslo"],
        "joined": pd.to_datetime(["2024-01-02", "2023-12-31", None, "2024-03-04"]),
        "member": [True, False, True, True],
        "churn": ["yes", "no", "no", "yes"],
    }
)
CLEAN = TABLE.to_csv(index=False)
HEADER, BODY = CLEAN.split("\n", 1)


def read(path, content=None, encoding="utf-8", categorical=(), **chosen):
    if content is not None:
        path.write_bytes(content if isinstance(content, bytes) else content.encode(encoding))
    reader = Reader(open_source(path, ["churn"], encoding), chosen)
    return read_table(read_training_data(reader, "churn", categorical)[0])


def assert_is_the_table(table, schema):
    expected, expected_schema = read_table(TABLE.drop(columns="churn"))
    assert_array_equal(table.matrix, expected.matrix)
    assert (schema.codes, schema.times) == (expected_schema.codes, expected_schema.times)


SAVED = {
    "clean": CLEAN,
    "tabs": TABLE.to_csv(index=False, sep="\t"),
    "continental": TABLE.to_csv(index=False, sep=";", decimal=",", date_format="%d.%m.%Y"),
    "thousands": CLEAN.replace("1234.5", '"1,234.5"'),
    "american": TABLE.to_csv(index=False, date_format="%m/%d/%Y %I:%M %p"),
    "month names": TABLE.to_csv(index=False, date_format="%d-%b-%y"),
    "zone": TABLE.to_csv(index=False, date_format="%Y-%m-%dT02:00:00+02:00"),
    "windows": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "capitals": HEADER.upper() + "\n" + BODY.replace("True", "TRUE"),
    "NA": TABLE.to_csv(index=False, na_rep="NA"),
    "index": TABLE.to_csv(),
    "empty rows": CLEAN.replace("no\n", "no\n\n,,,,\n  \n") + "\n\n",
    "title": "Customers, churn\n\nMarch\n" + CLEAN,
    "padded title": "churn,,,,\n,,,,\n" + CLEAN,
    "decomposed accent": CLEAN.replace("ü", "u\u0308"),
}


@pytest.mark.parametrize("form", SAVED)
def test_ways_of_saving_give_one_table(tmp_path, form):
    assert_is_the_table(*read(tmp_path / "data.csv", SAVED[form]))


@pytest.mark.parametrize("encoding", ["utf-16", "latin-1"])
def test_another_encoding_must_be_named(tmp_path, encoding):
    assert_is_the_table(*read(tmp_path / "data.csv", CLEAN, encoding))
    with pytest.raises(HornbeamError, match="--encoding"):
        read(tmp_path / "data.csv")


def test_parquet_and_gzip(tmp_path):
    TABLE.assign(joined=TABLE.joined.dt.tz_localize("UTC")).to_parquet(tmp_path / "data.bin")
    assert_is_the_table(*read(tmp_path / "data.bin"))
    assert_is_the_table(*read(tmp_path / "data.csv.gz", gzip.compress(CLEAN.encode())))


def test_a_path_is_neither_a_pattern_nor_a_partition(tmp_path):
    folder = tmp_path / "year=2024"
    folder.mkdir()
    (folder / "it's 1.csv").write_text("churn,other\n1,2\n")
    for name in ("it's [1].csv", "it's *.csv", "it's ?.csv"):
        assert_is_the_table(*read(folder / name, CLEAN))


def test_ambiguous_cells_need_an_option(tmp_path):
    path = tmp_path / "data.csv"
    with pytest.raises(HornbeamError, match=r"Row 1 of column 'x' holds '01/02/2024'.*--date-order"):
        read(path, "x,churn\n01/02/2024,a\n03/04/2024,b\n")
    february = datetime.datetime(2024, 2, 1, tzinfo=datetime.UTC)
    assert read(path, datetime="dmy")[0].values[0] == february.timestamp()
    for content in ('x,churn\n"1,234",a\n5,b\n', "x;churn\n1.234;a\n5;b\n"):
        with pytest.raises(HornbeamError, match="--decimal"):
            read(path, content)
    assert read(path, number=",")[0].values[0] == 1234
    assert read(path, "x;y;churn\n1.234;0,5;a\n5;1;b\n")[0].values[0] == 1234
    assert read(path, "x,churn\n1.234,a\n5,b\n")[0].values[0] == 1.234


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        (HEADER, "no rows"),
        (CLEAN + "1,Oslo\n" + BODY, "Line 6"),
        (CLEAN + "1,Oslo,,True,no,7\n" + BODY, "Line 6"),
        (CLEAN.replace("churn", "chum"), "Did you mean 'chum'"),
        (CLEAN.replace("town", "price"), "more than one column called 'price'"),
        (CLEAN.replace("-0.25", "$3"), r"Row 3 of column 'price' holds '\$3'.*--categorical"),
        (CLEAN.replace("12-31", "12-32"), "'2023-12-32', which is not read as a date"),
        ("x;y;churn\n0.5;0,5;a\n", "'y' spells a number in another way"),
        (CLEAN.replace("\n", "\r\n", 2), "lines end in the same way"),
        (b"PAR1 cut short", "cannot be read"),
    ],
)
def test_faults_are_named(tmp_path, content, message):
    with pytest.raises(HornbeamError, match=message):
        read(tmp_path / "data.csv", content)


def test_numbers_can_be_read_as_categories(tmp_path):
    _, schema = read(tmp_path / "data.csv", "zip,churn\n007,a\n7,b\n", categorical=["zip"])
    assert schema.levels[0].tolist() == ["007", "7"]


def test_levels_that_differ_only_in_case_warn(tmp_path):
    with pytest.warns(UserWarning, match="both 'Oslo' and 'OSLO'"):
        read(tmp_path / "data.csv", "x,churn\nOslo,a\nOSLO,b\n")


def test_duckdb_fetches_no_extensions():
    query = (
        "SELECT current_setting('autoinstall_known_extensions'), current_setting('autoload_known_extensions')"
    )
    assert connect().execute(query).fetchall() == [(False, False)]
