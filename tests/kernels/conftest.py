import os

import pytest

from vmcshard.kernels import library
from vmcshard.kernels.library import Kernels


@pytest.fixture(scope="session")
def every_build():
    """`make sanitize` names a build of its own."""
    names = os.environ.get("TESTED_BUILDS", "").split() or library.builds()
    if not names:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("no compiled kernels are installed")
    return [Kernels(name, threads=3) for name in names]
