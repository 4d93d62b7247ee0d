"""Tables that someone has opened and saved."""

import csv
from pathlib import Path

import pytest

import erl
from erl.runs.files.table import Table, read_table, to_csv

CLEAN = "steps,test_return\n100,1.5\n200,\n300,2.5\n"


def read(text, encoding="utf-8"):
    Path("metrics.csv").write_bytes(text.encode(encoding))
    return read_table(Path("metrics.csv"))


@pytest.mark.parametrize(
    "saved",
    [
        CLEAN.rstrip(),
        CLEAN.replace("\n", "\r\n"),
        "\ufeff" + CLEAN + ",\n\n",
        "steps,test_return\n300,2.5\n200,\n100,1.5\n",
    ],
)
def test_a_saved_table_reads_as_a_clean_one(saved):
    assert read(saved) == read(CLEAN) and len(read(saved)) == 3


@pytest.mark.parametrize(
    ("saved", "encoding", "message"),
    [
        (CLEAN.replace("1.5", '"1,5"'), "utf-8", "its column test_return holds '1,5', not a number"),
        (CLEAN.replace(",", ";"), "utf-8", "it has no column steps, and begins with 'steps;test_return'"),
        (CLEAN, "utf-16", "Save it as CSV in UTF-8"),
    ],
)
def test_what_is_ambiguous_is_named(saved, encoding, message):
    with pytest.raises(erl.ErlError, match=message):
        read(saved, encoding)


@pytest.mark.parametrize("name", ["-log_prob", "=sum", "'-quoted"])
def test_a_column_that_is_named_like_a_formula_outlasts_a_resume(name):
    first = Table(Path("metrics.csv"), ["steps"])
    first.start(None)
    for steps in range(3):
        first.append({"steps": steps, name: steps})
    second = Table(first.path, ["steps"])
    second.start(first.state_dict())
    second.append({"steps": 3, name: 3})
    assert [row[name] for row in read_table(first.path)] == ["0", "1", "2", "3"]


def test_a_carriage_return_in_a_name_stays_in_its_cell():
    Path("results.csv").write_text(to_csv([["a\r=1+1", 2]]), newline="")
    with open("results.csv", newline="") as file:
        assert list(csv.reader(file)) == [["a\r=1+1", "2"]]
