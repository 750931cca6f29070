"""TERM ends a run at any moment, even while the main thread cannot look up."""

import subprocess

from tests import commands


def test_term_ends_a_run_that_is_stuck_in_its_set_up(tmp_path):
    (tmp_path / "slow.py").write_text(
        "import pathlib, time\n"
        "def build(graph):\n    pathlib.Path('begun').touch()\n    time.sleep(3600)\n"
    )
    text = commands.SMALL.replace('kind = "ising"\nj = -1', 'factory = "slow.py:build"')
    (tmp_path / "run.toml").write_text(text)
    words = [*commands.VMCSHARD, "run", "run.toml"]
    with subprocess.Popen(words, cwd=tmp_path, stderr=subprocess.PIPE, text=True) as job:
        try:
            commands.wait_for((tmp_path / "begun").exists)
            job.terminate()
            _, err = job.communicate(timeout=120)
        finally:
            job.kill()
    assert (job.returncode, "rerun to go on" in err) == (75, True)
