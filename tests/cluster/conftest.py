import os
import shlex
import shutil
import subprocess
import sys

import pytest

from tests import commands
from tests.commands import ROOT

ENVIRONMENT = {
    "PATH": f"{os.path.dirname(sys.executable)}:{os.environ['PATH']}:/usr/sbin:/sbin",  # noqa: PTH120
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    "OMPI_MCA_rmaps_base_oversubscribe": "1",
    "PRTE_MCA_rmaps_default_mapping_policy": ":oversubscribe",
}


def require(*programs):
    missing = [
        p for p in ("ip", "unshare", *programs) if not shutil.which(p, path=ENVIRONMENT["PATH"])
    ]
    if not missing and subprocess.run(["unshare", "--net", "true"], capture_output=True).returncode:
        missing = ["root, for a private network"]
    if missing:
        # CI installs all of these, so there a skip would hide a broken set-up.
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"needs {', '.join(missing)}")


@pytest.fixture(scope="session")
def slurm_shell():
    """A shell beside a two-node Slurm. It runs a line of its input, and answers with its status."""
    require("slurmctld", "slurmd", "sbatch")
    command, pipe = [ROOT / "slurm/with-slurm", "bash"], subprocess.PIPE
    with subprocess.Popen(
        command, stdin=pipe, stdout=pipe, text=True, env=os.environ | ENVIRONMENT
    ) as cluster:

        def run(line):
            print(f"{line}; echo $?", file=cluster.stdin, flush=True)
            return int(cluster.stdout.readline())

        yield run


@pytest.fixture
def shell(tmp_path, tmp_path_factory, request):
    """Runs a bash script in `tmp_path`, beside the Slurm or on a private loopback."""

    def run(script, *needs, slurm=True, status=0):
        require(*needs)
        script = f"root={shlex.quote(str(ROOT))}\n{script}"
        if not slurm:
            line = [ROOT / "slurm/with-loopback", "bash", "-ec", script]
            return commands.run(*line, cwd=tmp_path, env=ENVIRONMENT, status=status)
        beside, folder = request.getfixturevalue("slurm_shell"), tmp_path_factory.mktemp("shell")
        (folder / "script").write_text(f"cd {shlex.quote(str(tmp_path))}\n{script}")
        beside(f"cd {shlex.quote(str(folder))}")
        found = beside("timeout -k 5 400 bash -e script </dev/null >out 2>err")
        beside("scancel -u root; while [[ $(squeue -h) ]]; do sleep 0.1; done")
        out, err = ((folder / name).read_text() for name in ("out", "err"))
        assert found == status, out + err
        return subprocess.CompletedProcess(script, found, out, err)

    commands.small_file(tmp_path)
    return run
