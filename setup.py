"""Builds the compiled kernels. All else is in pyproject.toml.

They are built once for each width of vectors, so that one install serves every node. They are
optional: where they do not compile, the package installs without them.
"""

import copy
import platform
import runpy
import zlib
from importlib.util import find_spec
from pathlib import Path

from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext
from setuptools.command.build_py import build_py

SOURCES = sorted(p for p in Path("vmcshard/kernels/cpp").iterdir() if p.suffix in (".h", ".cc"))
FLAGS = ["-std=c++17", "-O2", "-g0", "-fvisibility=hidden", "-fno-math-errno", "-Wno-psabi"]
FLAGS += ["-ffp-contract=fast", "-ftree-vectorize", "-fno-tree-slp-vectorize", "-fno-wrapv"]
AVX2 = ["-mavx2", "-mfma", "-mbmi", "-mbmi2", "-mpopcnt"]
AVX512 = [*AVX2, "-mavx512f", "-mavx512dq", "-mavx512bw", "-mavx512vl"]
BUILDS = {"generic": []}
if platform.machine() == "x86_64":
    BUILDS |= {"avx2": AVX2, "avx512": AVX512}
    # A site's CFLAGS come first, and may have -march=native, which older nodes cannot run.
    FLAGS += ["-march=x86-64"]


class BuildKernels(build_ext):
    def finalize_options(self) -> None:
        super().finalize_options()
        self.parallel = self.parallel or len(BUILDS)

    def build_extension(self, extension: Extension) -> None:
        """Build one width, in a folder of its own, since all widths share their source."""
        own = copy.copy(self)
        own.build_temp = str(Path(self.build_temp, extension.name))
        build_ext.build_extension(own, extension)


class BuildWithCommit(build_py):
    def run(self) -> None:
        """Also record the commit, which an installed package cannot ask git for."""
        super().run()
        commit = runpy.run_path("vmcshard/version.py")["commit"]()
        if commit and not self.editable_mode:
            Path(self.build_lib, "vmcshard", "commit.txt").write_text(commit)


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
    cmdclass={"build_ext": BuildKernels, "build_py": BuildWithCommit},
    options={"bdist_wheel": {"py_limited_api": "cp311"}},
)
