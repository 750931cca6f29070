import contextlib

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.commands import SMALL, small_file
from vmcshard import InputError
from vmcshard.runfile import reader, schema


@pytest.fixture(scope="module")
def file(tmp_path_factory):
    return small_file(tmp_path_factory.mktemp("reader"))


def test_files_as_editors_save_them(file, tmp_path):
    text = SMALL.replace('"chain"', '"Chain"').replace("samples = 60", "samples = 6e1")
    for encoding in ("utf-8-sig", "utf-16"):
        (tmp_path / "other.toml").write_bytes(text.replace("\n", "\r\n").encode(encoding))
        assert reader.read(tmp_path / "other.toml") == reader.read(file)


def test_overrides(file):
    run = reader.read(
        file,
        [
            "steps=1e4",
            "max_time=1h30m",
            "lattice.periodic=False",
            "hamiltonian.j=[1, 0.5]",
            "hamiltonian.h=.5",
            "init_from=old",
        ],
    )
    assert (run.steps, run.max_time, run.lattice.periodic) == (10_000, 5400, [False])
    assert (run.hamiltonian.j, run.hamiltonian.h) == ([1, 0.5], 0.5)
    assert run.init_from == str(file.parent / "old")


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("sampler.sampels=3", "Did you mean samples"),
        ("optimiser.kind=sr", "Did you mean optimizer"),
        ("sampler.steps=3", "top of the file"),
        ("sampler.samples=0", "sampler.samples must be a whole number"),
        ("sampler.samples=2.5", "whole number"),
        ("sampler.chains=true", "whole number"),
        ("hamiltonian.h=nan", "hamiltonian.h must be a finite"),
        ("hamiltonian.delta=1", "does not go with"),
        ("hamiltonian.spin=0.3", "multiple of 0.5"),
        ("optimizer.diag_shift=-1", "0 or more"),
        ("lattice.extent=[4, 4]", "extent"),
        ("lattice.extent=[1e9]", "limit"),
        ("lattice=3", "must be a table"),
        ("max_time=soon", "duration"),
        ("steps.x=1", "not a table"),
        ("steps", "KEY=VALUE"),
    ],
)
def test_a_bad_value_is_named(file, override, message):
    with pytest.raises(InputError, match=message):
        reader.read(file, [override])


KEYS = [
    f"{name}.{key}".rstrip(".")
    for name, field in schema.RunFile.model_fields.items()
    for key in ["", *getattr(field.annotation, "model_fields", ())]
]
ODD = [
    "nan",
    "-inf",
    "1e400",
    "9" * 400,
    "[]",
    "[[1]]",
    "{}",
    "{a = 1}",
    "[{}]",
    "2020-01-01",
    "''",
    "[" * 2000,
]


@settings(max_examples=600)
@given(st.sampled_from(KEYS) | st.text(max_size=8), st.sampled_from(ODD) | st.text(max_size=8))
def test_any_override_is_read_or_refused(file, key, value):
    with contextlib.suppress(InputError):
        assert reader.read(file, [f"{key}={value}"]).lattice.kind == "chain"


@settings(max_examples=300)
@given(st.integers(0, len(SMALL)), st.integers(0, 6), st.binary(max_size=6))
def test_any_damaged_file_is_read_or_refused(file, start, length, noise):
    damaged = file.with_name("damaged.toml")
    damaged.write_bytes(SMALL.encode()[:start] + noise + SMALL.encode()[start + length :])
    with contextlib.suppress(InputError):
        assert reader.read(damaged).hamiltonian.kind == "ising"
