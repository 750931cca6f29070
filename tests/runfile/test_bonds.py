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
        path.write_bytes(text if isinstance(text, bytes) else text.encode(errors="replace"))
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
        "weight,i,j\n1,0,1\n0.5,1,2\n-1.25,2,0",
        "J i j\n1 0 1\n0.5 1 2\n-1.25 2 0",
        "I,J,J\n0,1,1\n1,2,0.5\n2,0,-1.25",
        "a,b,c\n0,1,1\n1,2,0.5\n2,0,-1.25",
        "i,j\n0,1,1\n1,2,0.5\n2,0,-1.25",
        "Lattice 3 x 1\nsite 1,site 2,J (meV)\n-,-,meV\n0,1,1\n1,2,0.5\n2,0,-1.25",
        "site 1\tsite 2\tbond type\tbond strength\n0\t1\t7\t1\n1\t2\t8\t0.5\n2\t0\t7\t-1.25",
        "i,j,J,notes\n0,1,1\n1,2,0.5,very weak\n2,0,-1.25,",
        ",0,1,2\n0,0,1,1\n1,1,2,0.5\n2,2,0,-1.25",
        "bond 0 1 1\nbond 1 2 0.5\nbond 2 0 -1.25",
        "# é\n0,1,1\n1,2,0.5\n2,0,-1.25".encode("latin-1"),
        "0,1,1 # – ü\n1,2,0.5\n2,0,-1.25".encode("cp1252"),
        "0\t1\t1\r\n1\t2\t0.5\r\n2\t0\t−1.25\r\n".encode("utf-16"),
    ],
)
def test_every_spelling_reads_alike(read, text):
    assert read(text).bonds == BONDS


RING = [(i, (i + 1) % 8, 1.0) for i in range(8)]


def ring(header, form):
    return header + "".join(form.format(i=i, j=j, n=i + 1, c=i % 2 + 2) for i, j, _ in RING)


@pytest.mark.parametrize(
    "text",
    [
        ring('"","i","j"\n', '"{n}",{i},{j}\n'),
        ring('"","V1","V2"\n', '"{n}",{i},{j}\n'),
        ring('"i" "j"\n', '"{n}" {i} {j}\n'),
        ring("\tsource\ttarget\n", "{i}\t{i}\t{j}\n"),
        ring(",p,q\n", "{i},{i},{j}\n"),
        ring("bond,i,j\n", "{n},{i},{j}\n"),
        ring("bond,i,j\n", "b{n},{i},{j}\n"),
        ring("k,site_a,site_b\n", "{n},{i},{j}\n"),
        ring("i,j,color\n", "{i},{j},{c}\n"),
        ring("# i j colour\n", "{i} {j} {c}\n"),
        ring("index1,index2,Type\n", "{i},{j},zz\n"),
        ring("\ufeff\ufeff", "{i},{j}\n"),
        ring("# ring\n\ufeff", "{i},{j}\n"),
        ring("\u200b", "{i},{j}\n"),
        b"\xef\xbb\xbf" + ring("", "{i},{j} # für\n").encode("latin-1"),
    ],
)
def test_row_numbers_labels_and_marks_are_no_part_of_a_bond(read, text):
    assert read(text).bonds == RING


def test_the_reader_says_how_it_took_each_column(read):
    assert read("p,q,z\n0,1,2").columns == (
        "'p' is the first site, 'q' is the second site, 'z' is the coupling"
    )
    assert read(",i,j\n1,0,2").columns == (
        "column 1 is left out, 'i' is the first site, 'j' is the second site"
    )


@settings(max_examples=200)
@given(
    st.text(st.characters(categories=["L", "N", "P", "S"]), max_size=30),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
)
def test_a_comment_in_any_script_changes_no_number(read, comment, encoding):
    assert read(f"0;1;1 # {comment}\n1;2;0,5\n2;0;−1,25".encode(encoding)).bonds == BONDS


@pytest.mark.parametrize("delimiter", [" ", ",", "\t"])
def test_savetxt(tmp_path, delimiter):
    np.savetxt(tmp_path / "bonds.txt", BONDS, delimiter=delimiter, header="i j J")
    assert read_bonds(tmp_path / "bonds.txt").bonds == BONDS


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
        ("x0,1\n0,2", "row 1.*two sites"),
        ("§0,1,1\n0,2,1", "row 1.*two sites"),
        ("first 0 1\n0 2\n1 2", "row 1.*two sites"),
        ("i,j,Jx,Jz\n0,1,1,2", "row 2.*column 'Jz'"),
        ("i,j,J,delta\n0,1,1,2", "row 2.*column 'delta'"),
        ("q,i,j\n7,0,1\n3,1,2", "row 2.*column 'q'"),
        ("i,j,J\n0,1,strong\n1,2,weak", "row 2.*finite"),
        ('"","i","j"\n"1",1,2\n"2",2,3', "row 2.*numbered from 1"),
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
        bonds = read(text).bonds
        assert all(i != j and min(i, j) >= 0 and math.isfinite(c) for i, j, c in bonds)
