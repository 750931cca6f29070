import contextlib
import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from vmcshard import InputError
from vmcshard.runfile.bonds import read_bonds

BONDS = [(0, 1, 1.0), (1, 2, 0.5), (2, 0, -1.25)]


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    path = tmp_path_factory.mktemp("bonds") / "bonds.csv"

    def from_text(text):
        path.write_bytes(text.encode(errors="replace"))
        return read_bonds(path)

    return from_text


@pytest.mark.parametrize(
    "text",
    [
        "0,1,1\n1,2,0.5\n2,0,-1.25",
        "\ufeffi, j, coupling\r\n0, 1, 1\r\n\r\n1, 2, .5\r\n2 , 0 , -1.25\r\n,,\r\n",
        "Bonds of a 3-site ring, 2024\n\nsite 1;site 2;J\n0;1;1\n1;2;0,5\n2;0;-1,25;\n",
        "# ring\n0\t1\t1\n1\t2\t0,5  # weak\n2\t0\t−1,25\n",
        "  0   1   1\n  1   2   5e-1\n  2   0  -1.25D0\n",
        '"0","1","1"\n"1","2","0,5"\n2,0,"-1,25"\n',
    ],
)
def test_every_spelling_reads_alike(read, text):
    assert read(text) == BONDS


@pytest.mark.parametrize("delimiter", [" ", ",", "\t"])
def test_savetxt(tmp_path, delimiter):
    np.savetxt(tmp_path / "bonds.txt", BONDS, delimiter=delimiter, header="i j J")
    assert read_bonds(tmp_path / "bonds.txt") == BONDS


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("i,j\n2,3\n1,2", "row 3.*numbered from 1"),
        ("0,1\n1,2\n1,0", "row 3.*twice, first in row 1"),
        ("0,1\n\n1,1", "row 3.*itself"),
        ("0,1,1\n1,2", "row 2.*every row or in none"),
        ("0,1,nan\n1,2,1", "row 1.*finite"),
        ("0,1,0.5,strong\n0,2,1", "row 1.*two sites"),
        ("0 1 0.5 ; strong\n0 2 1", "row 1.*two sites"),
        ("0,l,1\n0,2,1", "row 1"),
        ("0,1,0,5", "row 1.*decimal comma"),
        ("0,1\n1,2.5", "row 2.*whole numbers"),
        ("0,1\n1,999999999", "row 2.*whole numbers"),
        ("weight,i,j\n1,0,2", "row 1.*order"),
        ("# nothing", "no bonds"),
    ],
)
def test_what_is_ambiguous_is_refused_by_row(read, text, message):
    with pytest.raises(InputError, match=message):
        read(text)


@settings(max_examples=500)
@given(st.text('0123,;. \t\n"-e#x', max_size=30) | st.text(max_size=10))
def test_any_text_is_read_or_refused(read, text):
    with contextlib.suppress(InputError):
        assert all(i != j and min(i, j) >= 0 and math.isfinite(c) for i, j, c in read(text))
