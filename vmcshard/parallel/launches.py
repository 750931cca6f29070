"""Counts the launches of a program that is compiled for a GPU, and how often the host waits.

A launch is an instruction of the optimised HLO that does work. A call of cuBLAS or cuSOLVER counts
as one, although it may start several kernels. The host waits for the GPU wherever it must read a
result to know what comes next: at a branch, and before each turn of an open loop and at its end.
"""

import math
import re
from dataclasses import astuple, dataclass

_COMPUTATION = re.compile(r"^(ENTRY )?%(\S+) .*\{\n((?:  .*\n)*)\}", re.MULTILINE)
_OPERATION = re.compile(r" = (.*?) ([a-z][a-z0-9-]*)\(")
# Arrays of single bytes are left out, since the libraries' scratch space is among them.
_ARRAY = re.compile(r"[a-z](16|32|64|128)\[([\d,]*)\]")
_FREE = re.compile(
    "parameter|constant|tuple|get-tuple-element|bitcast|opt-barrier|after-all|add-dependency|.*-done"
)


@dataclass(frozen=True, order=True)
class Count:
    """The launches of some part of a program, and the times that the host waits in it."""

    launches: int = 0
    host_waits: int = 0
    written: int = 0
    """The bytes of the launches' results."""

    def __add__(self, other: "Count") -> "Count":
        return Count(*map(sum, zip(astuple(self), astuple(other), strict=True)))

    def __mul__(self, times: int) -> "Count":
        return Count(*(part * times for part in astuple(self)))


_WAIT = Count(host_waits=1)


def count(hlo: str, turns: int = 1) -> Count:
    """Return the count for the text of an optimised module, with the shorter of any branches.

    An open loop makes one turn. If it holds no further open loop it makes `turns`, as the solver's
    iteration does.
    """
    found = _COMPUTATION.findall(hlo)
    bodies = {name: body.splitlines() for _, name, body in found}

    def called(line: str, key: str) -> list[str]:
        names = re.search(rf"{key}=(\{{[^}}]*\}}|%[^\s,]+)", line)
        return re.findall(r"%([^\s,}]+)", names[1]) if names else []

    def of_instruction(line: str) -> Count:
        parts = _OPERATION.search(line)
        results, operation = parts.groups() if parts else ("", "constant")
        if operation == "while":
            body, test = (of_computation(*called(line, key)) for key in ("body", "condition"))
            if known := re.search(r'"known_trip_count":\{"n":"(\d+)"', line):
                return body * int(known[1])
            made = 1 if body.host_waits else turns
            return body * made + (test + _WAIT) * (made + 1)
        if operation == "conditional":
            keys = "branch_computations", "true_computation", "false_computation"
            return _WAIT + min(of_computation(name) for key in keys for name in called(line, key))
        if operation == "call":
            return of_computation(*called(line, "to_apply"))
        if _FREE.fullmatch(operation):
            return Count()
        arrays = ([bits, *re.findall(r"\d+", shape)] for bits, shape in _ARRAY.findall(results))
        return Count(launches=1, written=sum(math.prod(map(int, sizes)) for sizes in arrays) // 8)

    def of_computation(name: str) -> Count:
        return sum(map(of_instruction, bodies[name]), Count())

    return of_computation(next(name for entry, name, _ in found if entry))
