"""The code in the manual and in examples/ runs."""

import re

import pytest

from tests import commands
from tests.commands import ROOT
from vmcshard.runfile import build, scan

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


@pytest.mark.parametrize("page", [p for p in PAGES if blocks(p, "python")], ids=lambda p: p.name)
def test_python_in_the_manual(page, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    exec("\n".join(blocks(page, "python")), {})
    assert " ± " in capsys.readouterr().out


def test_run_files_describe_a_problem(tmp_path):
    texts = [text for page in PAGES for text in blocks(page, "toml")]
    for number, text in enumerate(texts):
        (tmp_path / f"{number}.toml").write_text(text)
    for file in [*tmp_path.glob("*.toml"), *ROOT.glob("examples/**/*.toml")]:
        for run in scan.runs_of(scan.read(file)).values():
            assert build.request_of(run).problem.hamiltonian.terms


def test_links_and_commands_exist(capsys):
    commands_shown = set()
    for page in PAGES:
        text = page.read_text()
        for target in re.findall(r"\]\(([^)#]+)", text):
            assert (page.parent / target).exists(), f"{page.name} links to {target}"
        commands_shown |= set(
            re.findall(
                r"(?:`|^|-N2 )vmcshard (?!sha256|\w+ [a-z]+ [a-z]+ )([a-z]+)", text, re.MULTILINE
            )
        )
    for name in commands_shown:
        assert commands.call(capsys, name, "--help")[0] == 0
