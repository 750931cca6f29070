PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
TESTS ?= tests
FAST := tests/walkers/test_plateaus.py tests/operators tests/sampling tests/estimators tests/optimizers tests/kernels tests/runfile \
	tests/storage tests/models/test_ratios.py tests/test_axes.py
CPP := $(wildcard vmcshard/kernels/cpp/*)

.PHONY: run test test-fast test-slow sanitize lint benchmark gpu-check cuda-plugin

run: $(VENV)/.installed
	$(BIN)/vmcshard run examples/heisenberg-ring.toml

test: $(VENV)/.installed
	$(BIN)/pytest -n 2 --dist worksteal -rs -m "not slow" $(TESTS)

test-fast:
	$(MAKE) test TESTS="$(FAST)"

test-slow:
	$(MAKE) test TESTS="-m slow"

# With the widest vectors, which any processor can run in this build. Python itself leaks at exit.
sanitize: $(VENV)/.installed
	$(CXX) -shared -fPIC -std=c++17 -g1 -fsanitize=address,undefined -fno-sanitize-recover=all \
		-DVECTOR_BYTES=64 -DSOURCE_CHECKSUM=0 -Wno-psabi \
		-isystem "$$($(BIN)/python -c 'import jax.ffi; print(jax.ffi.include_dir())')" \
		vmcshard/kernels/cpp/kernels.cc -o vmcshard/kernels/sanitized.abi3.so
	LD_PRELOAD="$$($(CXX) -print-file-name=libasan.so) $$($(CXX) -print-file-name=libstdc++.so)" \
		ASAN_OPTIONS=detect_leaks=0:malloc_context_size=0:intercept_memcmp=0:replace_str=0 \
		TESTED_BUILDS=sanitized \
		$(BIN)/pytest -q -s -m "not slow" tests/kernels/test_models.py tests/kernels/test_hermitian.py \
		tests/kernels/test_intervals.py::test_the_jastrow_kernels_take_the_paths_of_jax \
		tests/kernels/test_intervals.py::test_the_models_kernels_take_the_paths_of_jax

lint: $(VENV)/.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/clang-format --dry-run --Werror $(CPP)

benchmark: $(VENV)/.installed
	$(BIN)/python benchmarks/compare.py

# It installs nothing, since a GPU node may have no network, and .venv has no CUDA.
gpu-check:
	PYTHONPATH="$(CURDIR)$${PYTHONPATH:+:$$PYTHONPATH}" $(PYTHON) benchmarks/gpu_check.py $(OPTIONS)

# The compilers for tests/test_targets.py, 400 MB. Within the environment, JAX would look for a GPU.
cuda-plugin: $(VENV)/.installed
	jax=$$($(BIN)/python -c 'import jaxlib; print(jaxlib.__version__)'); \
		$(BIN)/uv pip install --quiet --python $(BIN)/python --target $(VENV)/cuda --no-deps \
		jax-cuda13-plugin==$$jax jax-cuda13-pjrt==$$jax jax-triton==0.3.1

# uv installs in a fraction of pip's time. pip is the fallback, since only it reads pip.conf.
$(VENV)/.installed: pyproject.toml setup.py $(CPP)
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet uv
	$(BIN)/uv pip install --quiet --compile-bytecode --python $(BIN)/python \
		--reinstall-package vmcshard --editable ".[dev]" \
		|| $(BIN)/pip install --quiet --editable ".[dev]"
	touch $@
