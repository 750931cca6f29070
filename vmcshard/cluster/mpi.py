"""The exchange of host names and a common secret between ranks under `mpirun`, through mpi4py."""

import contextlib
import ctypes.util
import json
import os
import secrets
import socket
import subprocess
import sys
import tempfile
import threading
from pathlib import Path

import psutil

from vmcshard import terminal
from vmcshard.cluster.launchers import Launch
from vmcshard.errors import RunError


def _exchange() -> tuple[list[str], str]:
    """Return every rank's host name, and the random token that rank 0 has drawn."""
    from mpi4py import MPI

    found = MPI.COMM_WORLD.allgather((socket.gethostname(), secrets.token_hex()))
    return [host for host, _ in found], found[0][1]


def _exchange_with_debians_mpich() -> tuple[list[str], str] | None:
    """Run `_exchange` in a child process that can load Debian's MPICH, or return None.

    Debian calls the library libmpich, and mpi4py's wheel asks for libmpi. A link mends that, but
    only for a new process, since the loader reads its path at the start.
    """
    if not (name := ctypes.util.find_library("mpich")):
        return None
    ctypes.CDLL(name)
    library = next(m.path for m in psutil.Process().memory_maps() if "libmpich." in m.path)
    with tempfile.TemporaryDirectory() as folder:
        (Path(folder) / name.replace("libmpich", "libmpi")).symlink_to(library)
        path = os.pathsep.join(filter(None, [folder, os.environ.get("LD_LIBRARY_PATH")]))
        child = subprocess.run(
            [sys.executable, "-P", "-m", __name__],
            env=os.environ | {"LD_LIBRARY_PATH": path},
            stdout=subprocess.PIPE,
            close_fds=False,  # MPI reaches the launcher through an inherited descriptor
            check=False,
        )
    return None if child.returncode else json.loads(child.stdout.splitlines()[-1])


def hosts_and_token(launch: Launch, timeout: float) -> tuple[list[str], str]:
    """Return every rank's host name, and a secret token that all ranks of this job share.

    All ranks must call this. If MPI has not started after `timeout` seconds, the process exits.
    """

    def give_up() -> None:
        terminal.tell_now(
            f"error: Rank {launch.rank} waited {timeout:g} s for MPI to start. Another rank "
            "probably never reached vmcshard.initialize(), or the nodes cannot reach each other."
        )
        os._exit(1)

    # mpi4py's wheel holds a module for each MPI, and the wrong one aborts under this launcher.
    if launch.launcher in ("openmpi", "mpich"):
        os.environ.setdefault("MPI4PY_MPIABI", launch.launcher)
    timer = threading.Timer(timeout, give_up)
    timer.start()
    found: tuple[list[str], str] | None = None
    try:
        found = _exchange()
    except (ImportError, RuntimeError) as error:
        with contextlib.suppress(OSError, StopIteration):
            found = _exchange_with_debians_mpich() if launch.launcher == "mpich" else None
        if found is None:
            raise RunError(
                f"mpi4py cannot load the {launch.launcher} library ({error}). Load the MPI module "
                "that this mpirun belongs to, or build mpi4py for it: pip install "
                "--force-reinstall --no-binary mpi4py mpi4py"
            ) from None
    finally:
        timer.cancel()
    if len(found[0]) != launch.size:
        raise RunError(
            f"The launcher started {launch.size} ranks, but mpi4py sees {len(found[0])}: it uses "
            "another MPI library. Load the MPI module that this mpirun belongs to."
        )
    return found


if __name__ == "__main__":
    print(json.dumps(_exchange()))
