"""Builds the compiled kernels. All else is in pyproject.toml.

They are built once for each width of vectors, so that one install serves every node. They are
optional: where they do not compile, the package installs without them.
"""

import copy
import platform
import zlib
from importlib.util import find_spec
from pathlib import Path

from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

SOURCES = sorted(p for p in Path("vmcshard/kernels/cpp").iterdir() if p.suffix in (".h", ".cc"))
FLAGS = ["-std=c++17", "-O2", "-g0", "-fvisibility=hidden", "-fno-math-errno", "-Wno-psabi"]
FLAGS += ["-ffp-contract=fast", "-ftree-vectorize", "-fno-tree-slp-vectorize", "-fno-wrapv"]
AVX2 = ["-mavx2", "-mfma", "-mbmi", "-mbmi2", "-mpopcnt"]
AVX512 = [*AVX2, "-mavx512f", "-mavx512dq", "-mavx512bw", "-mavx512vl"]
BUILDS = {"generic": []}
if platform.machine() == "x86_64":
    BUILDS |= {"avx2": AVX2, "avx512": AVX512}


class BuildKernels(build_ext):
    def finalize_options(self) -> None:
        super().finalize_options()
        self.parallel = self.parallel or len(BUILDS)

    def build_extension(self, extension: Extension) -> None:
        """The builds share their source, so each needs its own folder for the object file."""
        own = copy.copy(self)
        own.build_temp = str(Path(self.build_temp, extension.name))
        build_ext.build_extension(own, extension)


def extension(name: str, flags: list[str]) -> Extension:
    headers = Path(find_spec("jaxlib").origin).parent / "include"
    checksum = zlib.crc32(b"".join(path.read_bytes() for path in SOURCES))
    return Extension(
        f"vmcshard.kernels.{name}",
        [str(path) for path in SOURCES if path.suffix == ".cc"],
        depends=list(map(str, SOURCES)),
        define_macros=[("SOURCE_CHECKSUM", str(checksum))],
        extra_compile_args=[*FLAGS, *flags, "-isystem", str(headers)],
        optional=True,
        py_limited_api=True,
    )


setup(
    ext_modules=[extension(name, flags) for name, flags in BUILDS.items()],
    cmdclass={"build_ext": BuildKernels},
    options={"bdist_wheel": {"py_limited_api": "cp311"}},
)
