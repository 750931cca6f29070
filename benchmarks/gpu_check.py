"""Checks JAX's default device against the CPU, and times it against NetKet, in one report.

Every run has its own process, so that a failure does not stop the rest. What has not ended within
--seconds is reported as failed.
"""

import argparse
import dataclasses
import json
import os
import re
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import compare
import gpu_cases
import harness

# NetKet's variant of SR, and its chunk size.
TIMED = {
    "gpu/rbm-10x10": ("cg", None),
    "heisenberg-10x10": ("sample", None),
    "deep-6x6": ("sample", None),
    "ising-80k": ("cg", None),
    "j1j2-6x6": ("cg", None),
    "chain-small": ("parameter", None),
    **dict.fromkeys(compare.OURS_ALONE, ()),
    "gpu/transformer-10x10": ("sample", 8192),
}
RESUMING = "resuming through the cache"
CASES = [*gpu_cases.CASES, RESUMING]
STEPS = 10
# A projected model has another stage first, so only its last steps are timed.
STAGED_STEPS, TIMED_STEPS = 140, 34
_DESCRIBE = (
    "import jax, netket; d = jax.devices(); "
    "print(f'{len(d)} × {d[0].device_kind}, jax {jax.__version__}, NetKet {netket.__version__}')"
)
Check = Callable[[], str]


class Bench:
    def __init__(self, folder: Path, seconds: float) -> None:
        self.folder, self.deadline = folder, time.monotonic() + seconds
        self.file, self.most = folder / "run.toml", seconds / 4
        self.file.write_text(gpu_cases.BASE)

    @property
    def patience(self) -> float:
        return min(self.deadline - time.monotonic(), self.most)

    def energies(self, name: str, settings: list[str], **variables: str) -> list[tuple]:
        """The mean and error of each step, of the final energy, and of scalar observables."""
        output = self.folder / name
        command = [*harness.VMCSHARD, "run", self.file, f"--output={output}"]
        # These runs share the GPU.
        variables |= {"XLA_PYTHON_CLIENT_PREALLOCATE": "false"}
        command += harness.sets(settings)
        timing = harness.measure(command, output / "history.jsonl", self.patience, **variables)
        # The run would be right without them, and so hide a fault in the kernels.
        if refusal := re.search("kernels: .*since Triton (gave|failed).*", timing.output):
            raise RuntimeError(refusal[0])
        rows = timing.rows
        result = json.loads((output / "result.json").read_text())
        final = [result["energy"], *(o.get("peak", o) for o in result["observables"].values())]
        return [(row["energy"], row["error"]) for row in rows] + [
            (entry["mean"], entry["error"]) for entry in final if type(entry.get("mean")) is float
        ]

    def against_cpu(self, name: str) -> str:
        settings = gpu_cases.CASES[name]
        expected = self.energies(f"{name} on the CPU", settings, JAX_PLATFORMS="cpu")
        return agreement(self.energies(name, settings), expected, name in gpu_cases.EQUAL)

    def resumed(self) -> str:
        settings, cache = next(iter(gpu_cases.EQUAL.values())), self.folder / "cache"
        run = partial(self.energies, VMCSHARD_CACHE=str(cache))
        expected = run("whole", settings)
        stored = {path: path.stat().st_mtime_ns for path in cache.iterdir()}
        run("resumed", [*settings, "steps=3"])
        found = run("resumed", settings)
        if not stored or stored != {path: path.stat().st_mtime_ns for path in cache.iterdir()}:
            raise RuntimeError("the programs were compiled again")
        return f"{len(stored)} programs loaded; {agreement(found, expected, True)}"

    def timed(self, name: str) -> str:
        file, profile = harness.workload(name), "--set=compute.profile=true"
        steps = STEPS if TIMED[name] else STAGED_STEPS
        ours = harness.run_vmcshard(file, steps, profile, patience=self.patience)
        if not TIMED[name]:
            return f"vmcshard {phases(dataclasses.replace(ours, rows=ours.rows[-TIMED_STEPS:]))}"
        try:
            theirs = compare.run_netket(file, STEPS, *TIMED[name], self.patience, "--phases")
        except RuntimeError as error:
            raise RuntimeError(f"vmcshard {phases(ours)}, but NetKet: {error}") from None
        ratio = theirs.seconds / ours.seconds
        return f"{ratio:.1f}× as fast; vmcshard {phases(ours)}; NetKet {phases(theirs)}"


def agreement(found: list[tuple], expected: list[tuple], equal: bool) -> str:
    pairs = zip(found, expected, strict=True)
    apart = max(abs(ours - theirs) / error for (ours, _), (theirs, error) in pairs)
    if not apart <= (1e-4 if equal else 2):
        raise RuntimeError(f"{apart:.1e} error bars apart\n{found}\n{expected}")
    return f"{apart:.0e} error bars apart"


def phases(timing: harness.Timing) -> str:
    parts = re.findall("milliseconds by phase: (.*)", timing.output)[0]
    words = f"{1e3 * timing.seconds:.1f} ms ({parts}), first step at {timing.first_step:.0f} s"
    return ", ".join([words, *re.findall("kernels: .*", timing.output)[:1]])


def outcome(name: str, check: Check) -> tuple[bool, str]:
    started = time.monotonic()
    try:
        return True, f"- {name}: {check()} ({time.monotonic() - started:.0f} s)"
    except Exception as error:
        return False, f"- {name}: FAILED, " + "\n    ".join(str(error).splitlines())


def report(bench: Bench, cases: list[str], timed: list[str]) -> Iterator[tuple[bool, str]]:
    yield outcome("device", lambda: harness.check([sys.executable, "-c", _DESCRIBE]).strip())
    checks = {name: partial(bench.against_cpu, name) for name in cases}
    checks |= {RESUMING: bench.resumed} if RESUMING in cases else {}
    yield True, "\nSmall runs, against the CPU\n"
    with ThreadPoolExecutor(max((os.cpu_count() or 1) // 2, 1)) as pool:
        yield from pool.map(outcome, checks, checks.values())
    yield True, "\nA step, against NetKet with settings that are not tuned for this device\n"
    for name in timed:
        yield outcome(name, partial(bench.timed, name))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--report", type=Path, default=Path("gpu-check.md"))
    parser.add_argument("--seconds", type=float, default=1200)
    parser.add_argument("--cases", nargs="*", default=CASES, help="parts of their names")
    parser.add_argument("--timed", nargs="*", default=list(TIMED), choices=TIMED)
    options = parser.parse_args()
    cases = [name for name in CASES if any(part in name for part in options.cases)]
    failures = 0
    with tempfile.TemporaryDirectory() as folder, options.report.open("w") as file:
        for passed, text in report(Bench(Path(folder), options.seconds), cases, options.timed):
            failures += not passed
            for stream in (sys.stdout, file):
                print(text, file=stream, flush=True)
    if failures:
        raise SystemExit(f"{failures} checks failed; see {options.report}")


if __name__ == "__main__":
    main()
