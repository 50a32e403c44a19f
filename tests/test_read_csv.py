"""A table reads the same however it was saved, or the message names the cause."""

import warnings

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import hnwm
from hnwm.data.readers.read import ReadWarning

pytestmark = pytest.mark.filterwarnings("error::hnwm.data.readers.read.ReadWarning")
CLEAN = "t,a,b\n0,1.5,-2\n0.5,2.25,3e-05\n1,1234.5,4\n1.5,0.125,5\n"
TRUTH = [[[1.5, -2], [2.25, 3e-5], [1234.5, 4], [0.125, 5]]]


def read(folder, text, **options):
    (folder / "a.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
    return hnwm.read(folder / "a.csv", **options)


@settings(derandomize=True, deadline=None, max_examples=100)
@given(
    marks=st.sampled_from([(",", "."), (";", "."), (";", ","), ("\t", ","), ("\t", "."), (" ", "."), ("|", ".")]),
    end=st.sampled_from(["\n", "\r\n", "\r"]),
    title=st.sampled_from(["", "Run 3", "Swing, 2024; final", "# made by hand", "Run 3{0}{0}"]),
    flags=st.tuples(*[st.booleans()] * 6),
)
def test_as_people_save_them(tmp_path_factory, marks, end, title, flags):
    (separator, decimal), (bom, blanks, quotes, trailing, padded, units) = marks, flags
    rows = [[cell.replace(".", decimal) for cell in line.split(",")] for line in CLEAN.splitlines()]
    rows[1:1] = [["s", "m", "m/s"]] * units
    lines = [
        (separator + " " * padded).join(f'"{c}"' if quotes else c for c in row) + separator * trailing for row in rows
    ]
    lines = [title.format(separator), *lines[:3], *["", separator * 2] * blanks, *lines[3:], ""]
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "left out of.*title")
        data = read(tmp_path_factory.mktemp("csv"), "\ufeff" * bom + end.join(lines))
    assert np.array_equal(data.states, TRUTH) and data.dt == 0.5 and data.spec.channels == ("a", "b")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (CLEAN.replace("2.25", ""), "line 3 .*empty cell.* in 'a'"),
        (CLEAN.replace("2.25", "NaN"), "line 3 .*NaN"),
        (CLEAN.replace("2.25", "-9999").replace("1234.5", "1"), "fill value"),
        (CLEAN.replace("2.25", "2.25 m"), "line 3 .*'2.25 m'"),
        (CLEAN.replace("2.25", "(1+2j)"), "line 3 .*complex"),
        ("t,a,b\n0,(1+2j),1\n1,(2+1j),2\n", "line 2 .*complex"),
        (CLEAN.replace("\n0.5,", "\n#DIV/0!,"), "line 3 .*DIV"),
        (CLEAN.replace("\n1.5,", "\n1.75,"), "uneven.*line 5"),
        (CLEAN.replace("\n1,", "\n0.5,"), "repeated at line 4"),
        (CLEAN[:-5], "cut off"),
        (CLEAN.replace(".", ","), "more cells than the header"),
        (CLEAN.replace("t,a,b", "t,a,a"), "two columns named 'a'"),
        (CLEAN.replace("t,", "Zeit,"), "time='Zeit'"),
        (CLEAN.partition("\n")[2], "no header.*axes"),
        (CLEAN + CLEAN, "line 6"),
        ("t;a\n0;1,250\n1;2,500\n", "decimals or thousands"),
        ("t;a;b\n0;1,5;1.250\n1;2,5;2.500\n", "points too"),
        ("t,a\n01/02/2024,1\n02/02/2024,2\n", "2024-01-31"),
        ("run,t,a\nNorth,0,1\nnorth,1,2\nnorth,2,3\n", "only line 2 .*'North'"),
        ("t,a\n", "no rows of numbers"),
        (CLEAN.encode("utf-16"), "encoding="),
    ],
)
def test_faults_are_named(tmp_path, text, cause):
    with pytest.raises(ValueError, match=f"(?s){cause}"):
        read(tmp_path, text)


def test_thousands_where_the_file_settles_it(tmp_path):
    assert read(tmp_path, 't,a\n0,"1,250.5"\n0.5,2\n').states.ravel().tolist() == [1250.5, 2]
    assert read(tmp_path, "t;a\n0;1.250,5\n0,5;2\n").states.ravel().tolist() == [1250.5, 2]


def test_the_remedies_work(tmp_path):
    assert read(tmp_path, "t;a\n0;1,250\n1;2,500\n", decimal=",").states.ravel().tolist() == [1.25, 2.5]
    assert read(tmp_path, "t;a\n0;1,250\n1;2,500\n", decimal=".").states.ravel().tolist() == [1250, 2500]
    assert read(tmp_path, "t;a\n0;1.250\n0,5;2.500\n", decimal=",").states.ravel().tolist() == [1250, 2500]
    assert np.array_equal(read(tmp_path, CLEAN.encode("utf-16"), encoding="utf-16").states, TRUTH)
    assert np.array_equal(read(tmp_path, CLEAN.replace("t,", "Zeit,"), time="Zeit").states, TRUTH)
    assert read(tmp_path, CLEAN.partition("\n")[2], axes="time channel", time=False).states.shape == (1, 4, 3)
    assert read(tmp_path, CLEAN, axes="time x").states.shape == (1, 4, 1, 2)
    assert read(tmp_path, CLEAN.replace("2.25", ""), fill=9).states[0, 1, 0] == 9


def test_interleaved_runs_with_dates_and_a_parameter(tmp_path):
    rows = [("b", 0, 1, 5), ("a", 0, 2, 7), ("b", 1, 3, 5), ("a", 1, 4, 7), ("b", 2, 5, 5)]
    text = "run_id,Time,T,mass\n" + "".join(f"{r},2024-01-01 00:0{t}:00,{v},{m}\n" for r, t, v, m in rows)
    data = read(tmp_path, text, params={"m": "mass"})
    assert data.lengths.tolist() == [3, 2] and data.dt == 60 and data.params["m"].tolist() == [5, 7]
    assert data.states[0, :3].ravel().tolist() == [1, 3, 5] and data.states[1, :2].ravel().tolist() == [2, 4]
    with pytest.raises(ValueError, match="'T' changes"):
        read(tmp_path, text, params={"m": "T"})


def test_nothing_is_dropped_silently(tmp_path):
    table = pd.DataFrame({"t": [0, 0.5, 1], "a": [1.5, 2.5, 3.5], "remark": ["ok", "", "odd"]})
    with pytest.warns(ReadWarning, match="'', 'remark'"):
        assert read(tmp_path, table.to_csv()).spec.channels == ("a",)
    with pytest.warns(ReadWarning, match="My title"):
        read(tmp_path, "My title\n" + CLEAN)
    with pytest.warns(ReadWarning, match="cut off"):
        read(tmp_path, "t,a\n0,0.12345\n1,0.23456\n2,0.34567\n3,0.4")
    with pytest.warns(ReadWarning, match="rounded"):
        assert read(tmp_path, "t,a\n0,1\n0.033,2\n0.067,3\n0.1,4\n").dt == pytest.approx(1 / 30)
