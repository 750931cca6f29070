"""Kills a two-rank job again and again with SIGKILL, and compares it with an undisturbed one.

Each kill hits a random rank: while it starts, during a step, or while a checkpoint is being
written. The histories must agree bit for bit, apart from timings. With --launcher, ranks come
from, say, "srun -N2" or "mpirun -n 2" in place of --processes.
"""

import argparse
import contextlib
import json
import random
import shlex
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import harness
import psutil

MOMENTS = ("step", "checkpoint", "step", "checkpoint", "start")
STEPS_A_KILL = 25


def command(folder: Path, steps: int, workload: str, launcher: str) -> list[str]:
    settings = [f"steps={steps}", "checkpoint.every=3", "measure.samples=2000"]
    line = [*harness.VMCSHARD, "run", str(harness.workload(workload)), f"--output={folder}"]
    line += [f"--set={setting}" for setting in settings]
    return [*shlex.split(launcher), *line] if launcher else [*line, "--processes=2"]


def rank_process(folder: Path, rank: int) -> psutil.Process | None:
    """A rank of the job that this script started, known by its private output directory."""
    for process in psutil.process_iter():
        with contextlib.suppress(psutil.Error):
            words = process.cmdline()
            if words[:1] == [sys.executable] and f"--output={folder}" in words:
                names = ("VMCSHARD_RANK", "OMPI_COMM_WORLD_RANK", "PMI_RANK", "SLURM_PROCID")
                environment = process.environ()
                if next((environment[n] for n in names if n in environment), None) == str(rank):
                    return process
    return None


def kill_once(job: subprocess.Popen, folder: Path, moment: str, rng: random.Random) -> bool:
    """Tells whether the kill tore a checkpoint."""

    def wait(condition: object, pause: float) -> None:
        while not condition():
            if job.poll() is not None:
                sys.exit(f"the job ended by itself with status {job.returncode}")
            time.sleep(pause)

    def torn() -> bool:
        return any(folder.glob("checkpoints/.*.partial"))

    def stepping() -> bool:
        text = log.read_text() if log.exists() else ""
        return " shard " in text[seen:]

    log, rank = folder / "logs/rank-0000.log", rng.randrange(2)
    seen = len(log.read_text()) if log.exists() else 0
    wait(lambda: rank_process(folder, rank), 0.05)
    victim = rank_process(folder, rank)
    if moment == "start":
        time.sleep(rng.uniform(0, 4))
    else:
        wait(stepping, 0.005)
        time.sleep(rng.uniform(0, 0.1))
    if moment == "checkpoint":
        deadline = time.monotonic() + 0.15
        wait(lambda: torn() or time.monotonic() > deadline, 0)
    victim.kill()
    if moment == "start":  # the other rank may be waiting at the rendezvous, by design for long
        with contextlib.suppress(subprocess.TimeoutExpired):
            job.wait(10)
        if other := rank_process(folder, 1 - rank):
            other.kill()
    job.wait(60)
    return torn()


def outcome(folder: Path) -> tuple:
    rows = harness.read_history(folder / "history.jsonl")
    energy = json.loads((folder / "result.json").read_text())["energy"]
    return [{key: row[key] for key in row if key != "seconds"} for row in rows], energy


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=50)
    parser.add_argument("--launcher", default="")
    parser.add_argument("--workload", default="chain-small", help="a name, or a run file")
    options = parser.parse_args()
    how = options.workload, options.launcher
    rng, steps, counts = random.Random(0), 100 + STEPS_A_KILL * options.kills, Counter()
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with tempfile.TemporaryDirectory() as scratch:
        calm, hit = Path(scratch) / "calm", Path(scratch) / "hit"
        subprocess.run(command(calm, steps, *how), check=True, **quiet)
        for kill in range(options.kills):
            moment = MOMENTS[kill % len(MOMENTS)]
            with subprocess.Popen(command(hit, steps, *how), **quiet) as job:
                counts["left a torn checkpoint"] += kill_once(job, hit, moment, rng)
            counts[f"aimed at a {moment}"] += 1
        subprocess.run(command(hit, steps, *how), check=True, **quiet)
        if outcome(hit) != outcome(calm):
            sys.exit("the histories differ")
    print(f"{options.kills} kills, {dict(counts)}: {steps} steps and the result are identical")


if __name__ == "__main__":
    main()
