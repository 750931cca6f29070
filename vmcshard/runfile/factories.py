"""`factory = "file.py:function"`, which runs the named file."""

import contextlib
import hashlib
import importlib.machinery
import importlib.util
import inspect
import sys
import traceback
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from vmcshard.errors import InputError


@contextlib.contextmanager
def _explained(path: Path) -> Iterator[None]:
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
    """Calls the function with the couplings and the `offered` that it names; others go by order."""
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
    with _explained(path):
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
