"""The code in the manual and in examples/ runs."""

import re

import pytest

from tests import commands
from tests.commands import ROOT
from vmcshard.runfile import build, scan

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


TUTORIAL = ROOT / "docs/tutorial.md"
SCRIPTED = [page for page in PAGES if blocks(page, "python") and page != TUTORIAL]


def test_the_tutorial_on_a_smaller_ring(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MPLBACKEND", "agg")
    text = blocks(TUTORIAL, "toml")[0].replace("[16]", "[4]").replace("= 200", "= 60")
    (tmp_path / "ising.toml").write_text(re.sub(r"0\.4, .*, 1\.6", "0.4, 1.6", text))
    for line in "".join(blocks(TUTORIAL, "sh")).splitlines():
        command, _, file = line.partition(" > ")
        status, out, err = commands.call(capsys, *command.split()[1:])
        assert status == 0, err
        (tmp_path / (file or "said")).write_text(out)
    exec(blocks(TUTORIAL, "python")[0], found := {})
    assert max(map(abs, found["above"])) < 1e-2
    ordered, disordered = found["column"]("magnetization_squared")
    assert ordered > 0.9 > 0.6 > disordered
    assert (tmp_path / "ising.png").stat().st_size


@pytest.mark.parametrize("page", SCRIPTED, ids=lambda p: p.name)
def test_python_in_the_manual(page, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    exec("\n".join(blocks(page, "python")), {})
    assert " ± " in capsys.readouterr().out
    if "SummaryWriter" in page.read_text():
        (events,) = tmp_path.glob("board/events*")
        assert [events.read_bytes().count(tag) for tag in (b"variance", b"binder_error")] == [20, 8]


def test_run_files_describe_a_problem(tmp_path):
    texts = [text for page in PAGES for text in blocks(page, "toml")]
    for number, text in enumerate(texts):
        (tmp_path / f"{number}.toml").write_text(text)
    for file in [*tmp_path.glob("*.toml"), *ROOT.glob("examples/**/*.toml")]:
        for run in scan.runs_of(scan.read(file)).values():
            assert build.config_of(run)[1].hamiltonian.terms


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
