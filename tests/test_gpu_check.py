"""`make gpu-check`, with the CPU as the default device."""

import importlib
import sys

import pytest

from tests import commands
from tests.commands import ROOT
from vmcshard.runfile import build, scan


def gpu_check(tmp_path, options, status):
    line = ["make", "gpu-check", f"PYTHON={sys.executable}"]
    commands.run(*line, f"OPTIONS=--report={tmp_path}/report {options}", cwd=ROOT, status=status)
    return (tmp_path / "report").read_text()


@pytest.mark.slow
def test_the_smallest_check_passes(tmp_path):
    report = gpu_check(tmp_path, "--cases Jastrow resuming --timed chain-small", 0)
    assert report.count("error bars apart") == report.count("(sampling") == 2


def test_a_failure_does_not_stop_the_rest(tmp_path):
    report = gpu_check(tmp_path, "--seconds 0 --cases Jastrow resuming --timed chain-small", 2)
    assert report.count("FAILED, out of time") == 3


def test_every_case_and_workload_is_a_valid_run(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", [str(ROOT / "benchmarks"), *sys.path])
    cases = importlib.import_module("gpu_cases")
    (tmp_path / "run.toml").write_text(cases.BASE)
    runs = [scan.read(tmp_path / "run.toml", settings) for settings in cases.CASES.values()]
    runs += map(scan.read, ROOT.glob("benchmarks/workloads/gpu/*.toml"))
    assert all(build.config_of(run)[1].hamiltonian.terms for run in runs)
