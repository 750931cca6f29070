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


@pytest.fixture
def shell(tmp_path):
    """Runs a bash script in `tmp_path`, beside a two-node Slurm or on a private loopback."""

    def run(script, *needs, slurm=True, **options):
        require(*needs, *(("slurmctld", "slurmd", "sbatch") if slurm else ()))
        wrapper = ROOT / "slurm" / ("with-slurm" if slurm else "with-loopback")
        script = f"root={shlex.quote(str(ROOT))}\n{script}"
        return commands.run(
            wrapper, "bash", "-ec", script, cwd=tmp_path, env=ENVIRONMENT, **options
        )

    commands.small_file(tmp_path)
    return run
