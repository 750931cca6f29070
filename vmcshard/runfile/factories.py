"""Calls the user's functions that a run file names as `factory = "file.py:function"`.

This runs the named file as Python. The files that a factory reads or imports are recorded, so that
a result can be marked as out of date when they change.
"""

import contextlib
import functools
import hashlib
import importlib.machinery
import importlib.util
import inspect
import itertools
import os
import site
import sys
import traceback
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from vmcshard.errors import InputError
from vmcshard.reports import staleness

_PACKAGE, _SYSTEM = Path(__file__).parent.parent, ("/proc", "/sys", "/dev", "/etc")
_read: dict[str, set[str]] = {}
"""The paths of the user's files that each factory read or imported, by its reference."""
_filling: list[set[str]] = []
"""A stack with the paths opened so far by each factory call that is in progress."""
_imported: dict[str, dict[str, str]] = {}
"""The user's modules that factories have imported, each with the digest of its file."""


def _is_the_users(path: str) -> bool:
    """Return whether this is a user's file, as opposed to a library, system or bytecode file."""
    installed = (sys.prefix, sys.base_prefix, site.getusersitepackages(), _PACKAGE, *_SYSTEM)
    is_library = any(Path(path).is_relative_to(folder) for folder in installed)
    return Path(path).is_file() and not is_library and Path(path).suffix != ".pyc"


@functools.cache
def _watch_opening() -> None:
    """Install, once, an audit hook that records the files opened for reading by a factory."""

    def note(event: str, arguments: tuple) -> None:
        if _filling and event == "open" and isinstance(arguments[0], str | os.PathLike):
            is_read = not arguments[2] & (os.O_WRONLY | os.O_RDWR)
            _filling[-1].update([str(Path(arguments[0]).absolute())] * is_read)

    sys.addaudithook(note)


@contextlib.contextmanager
def _recorded(reference: str) -> Iterator[None]:
    """Record the user's files that the block opens or imports, as the inputs of this factory.

    Modules whose files have changed since a factory imported them are first dropped from
    `sys.modules`, so that they are loaded anew.
    """
    for name in [name for name, then in _imported.items() if staleness.digests(then) != then]:
        del _imported[name]
        sys.modules.pop(name, None)
    _watch_opening()
    before, opened = set(sys.modules), {reference.rpartition(":")[0]}
    _filling.append(opened)
    try:
        yield
    finally:
        _filling.pop()
        for name in sys.modules.keys() - before:
            file = vars(sys.modules[name]).get("__file__")
            _imported.update(
                {name: staleness.digests([file])} if file and _is_the_users(file) else {}
            )
    # A module that an earlier call has imported may serve this one too.
    _read[reference] = {*filter(_is_the_users, opened), *itertools.chain(*_imported.values())}


def files_of(references: Iterable[str]) -> list[str]:
    """Return the user's files that these factories read or imported when they were last called."""
    return sorted({path for reference in references for path in _read.get(reference, ())})


@contextlib.contextmanager
def _explained(path: Path) -> Iterator[None]:
    """Turn any exception in the block into an InputError that names the factory's file and line."""
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        frames = [f for f in traceback.extract_tb(error.__traceback__) if f.filename == str(path)]
        where = f", line {frames[-1].lineno}," if frames else ""
        raise InputError(
            f"The factory {path}{where} fails with {type(error).__name__}: {error}"
        ) from error


def call(reference: str, couplings: Mapping[str, float] | None, /, **offered: Any) -> Any:
    """Run the file in `reference`, which is "file.py:function", and return the function's result.

    The function gets the couplings that it names as parameters, or all of them if it takes
    `**kwargs`. It also gets the `offered` values that it names. Its other required parameters, and
    its first in any case, take the last of the remaining offered values, in order. So with
    `hilbert` and `graph` on offer, `f(g)` gets the graph and `f(h, g)` gets both.
    """
    file, _, name = reference.rpartition(":")
    path = Path(file)
    if not file or not name.isidentifier():
        raise InputError(f'factory must have the form "file.py:function", not {reference!r}.')
    if not path.is_file():
        raise InputError(
            f"The factory file {path} does not exist. Paths are relative to the run file."
        )
    module_name = "vmcshard_factory_" + hashlib.sha256(file.encode()).hexdigest()[:8]
    loader = importlib.machinery.SourceFileLoader(module_name, file)
    specification = importlib.util.spec_from_loader(module_name, loader)
    assert specification
    module = sys.modules[module_name] = importlib.util.module_from_spec(specification)
    if str(path.parent) not in sys.path:
        sys.path.append(str(path.parent))  # it may import its neighbours, as a script could
    with _explained(path), _recorded(reference):
        loader.exec_module(module)
        if not callable(function := getattr(module, name, None)):
            raise InputError(f"{path} defines no function {name}. Correct the name in factory.")
        parameters = inspect.signature(function).parameters.values()
        takes_all = any(p.kind == p.VAR_KEYWORD for p in parameters)
        names = {p.name for p in parameters}
        named = {k: v for k, v in (couplings or {}).items() if takes_all or k in names}
        wanted = [
            p.name
            for index, p in enumerate(parameters)
            if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)
            and (p.default is p.empty or p.name in offered or index == 0)
            and p.name not in named
        ]
        rest = [value for key, value in offered.items() if key not in wanted]
        unnamed = sum(key not in offered for key in wanted)
        rest = rest[max(len(rest) - unnamed, 0) :]
        if unnamed > len(rest):
            raise InputError(
                f"{name} in {path} must take no more than {' and '.join(offered)}, and those of "
                "hamiltonian.couplings. Declare the others there."
            )
        given = {key: offered[key] if key in offered else rest.pop(0) for key in wanted}
        ordered = [
            given.pop(p.name) for p in parameters if p.kind == p.POSITIONAL_ONLY and p.name in given
        ]
        return function(*ordered, **given, **named)
