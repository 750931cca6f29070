import re
import sys

import numpy as np
import pytest

import vmcshard
from tests import commands
from vmcshard.config.settings import checks_of
from vmcshard.models.built_in import MODELS
from vmcshard.runfile import schema

MANUAL = (commands.ROOT / "docs/run-files.md").read_text()


def test_settings_json_tells_where_each_value_came_from(tmp_path, capsys):
    file, output = commands.small_file(tmp_path), tmp_path / "run"
    keys = ["sampler.samples", "sampler.sweep", "sampler.warmup", "checkpoint.keep"]

    def origins(*options):
        assert commands.call(capsys, "run", file, "--output", output, *options)[0] == 0
        return [commands.settings(output)["origins"][key] for key in keys]

    assert origins("--set=sampler.warmup=3") == ["given", "chosen", "given", "chosen"]
    assert origins() == ["given", "stored", "stored", "stored"]
    assert commands.settings(output)["sampler"]["warmup"] == 3


def documented(table):
    """The keys in the first column of the manual's section on that table."""
    (section,) = (part for part in MANUAL.split("\n## ") if table in part.partition("\n")[0])
    cells = " ".join(re.findall(r"^\| (`.*?) \|", section, re.MULTILINE))
    keys = set(re.findall(r"`([\w.]+)", cells))
    return {
        key.rpartition(".")[2] for key in keys if key.rpartition(".")[0] in ("", table.strip("[]"))
    }


@pytest.mark.parametrize("table", ["sampler", "optimizer", "measure", "checkpoint", "compute"])
def test_the_manual_lists_the_declared_keys(table):
    declared = schema.RunFile.model_fields[table].annotation.model_fields
    assert documented(f"[{table}]") == set(declared)


def test_the_manual_lists_the_keys_of_stages_and_models():
    assert documented("[stage]") == set(schema.Stage.model_fields)
    for kind, model in MODELS.items():
        (row,) = re.findall(rf"^\| `{kind}` \| (.*)", MANUAL, re.MULTILINE)
        assert set(re.findall(r"`(\w+)", row)) == set(checks_of(model))


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("model.alhpa=2", "Did you mean alpha"),
        ("model.alpha=-1", "alpha must be a finite number"),
        ("model.dtype=3/2", "dtype must be one of float32"),
        ("model.samples=2", "belongs in [sampler]"),
        ("sampler.alpha=2", "belongs in [model]"),
        ("sampler.power=3", "sampler.power must be a number above 0 and at most 2, not 3."),
        ("optimizer.momentum=1", "optimizer.momentum must be a number from 0 to below 1"),
        ("optimizer.learning_rate={start=1}", "optimizer.learning_rate is a schedule"),
        ("optimizer.diag_shift={start=1, end=-1}", "optimizer.diag_shift.end must be"),
        ("stage=[{share=2}]", "stage[0].share must be a number above 0 and at most 1"),
        ("stage=[{sampler={sampels=2}}]", "Did you mean samples"),
    ],
)
def test_a_run_file_has_the_rules_of_a_script(override, message, tmp_path, capsys):
    status, _, err = commands.call(
        capsys, "check", commands.small_file(tmp_path), "--set", override
    )
    assert (status, message in err) == (2, True), err


@pytest.mark.parametrize(
    ("kind", "key", "value", "standard"),
    [
        (vmcshard.Metropolis, "samples", 1e4, 10_000),
        (vmcshard.Metropolis, "samples", np.int32(8), 8),
        (vmcshard.Metropolis, "power", np.float32(0.5), 0.5),
        (vmcshard.SR, "solver", "CG", "cg"),
        (vmcshard.Compute, "memory", "4 GiB", 2**32),
        (vmcshard.models.RBM, "alpha", 2, 2.0),
        (vmcshard.models.PairProduct, "cell", 2, (2,)),
    ],
)
def test_a_setting_takes_its_standard_form(kind, key, value, standard):
    found = getattr(kind(**{key: value}), key)
    assert (found, type(found)) == (standard, type(standard))


@pytest.mark.parametrize(
    ("kind", "key", "value", "rule"),
    [
        (vmcshard.Metropolis, "samples", True, "a whole number from 1 to 1,000,000,000"),
        (vmcshard.Metropolis, "samples", "8", "a whole number from 1 to 1,000,000,000"),
        (vmcshard.SR, "learning_rate", float("nan"), "a finite number, 0 or more"),
        (vmcshard.Compute, "profile", 1, "true or false"),
        (vmcshard.Compute, "memory", "much", 'a size such as "500MiB" or "4GiB"'),
        (vmcshard.models.CNN, "depth", 1.5, "a whole number from 1 to 200"),
        (vmcshard.models.Jastrow, "dtype", "int8", "one of float32, .*"),
    ],
)
def test_a_refusal_names_the_setting_the_rule_and_the_value(kind, key, value, rule):
    with pytest.raises(vmcshard.InputError, match=f"^{key} must be {rule}, not {value!r}.$"):
        kind(**{key: value})


def test_the_command_line_starts_without_pydantic():
    code = "import sys, vmcshard.cli; print('pydantic' in sys.modules)"
    assert commands.run(sys.executable, "-c", code).stdout == "False\n"
