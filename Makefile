# Each command sets up what it needs: system packages, .venv and a build under build/.
PYTHON ?= python3
JOBS ?= $(shell nproc)
FBGEMM_VENV ?= build/fbgemm-venv
# Whether `make install` builds the CUDA back end, which is of no use without a driver.
CUDA ?= $(if $(shell command -v nvidia-smi),ON,OFF)
GPU_DEPS ?= build/gpu-deps
# For `make test-clang`. HIGHWAY_PREFIX may name another installation, such as a conda environment.
CLANG_VERSION ?= 16
HIGHWAY_PREFIX ?=
# What the C++ tests link, for builds that cannot use the system's.
LIBRARY_PACKAGES := libgmock-dev libgtest-dev libhwy-dev libhwy1 libpthreadpool-dev libpthreadpool0

BIN := .venv/bin
# Stamps live in .venv, so that deleting it starts the set-up again.
DONE := .venv/done
PACKAGES := cmake g++ libhwy-dev libpthreadpool-dev ninja-build python3-dev python3-venv
# For the remote module and rowkit-serve.
PACKAGES += libgrpc++-dev libprotozero-dev nlohmann-json3-dev pkgconf
SOURCES := CMakeLists.txt pyproject.toml \
  $(shell find bindings cmake include python src -type f -not -name '*.pyc')
CPP_FILES := $(shell find bench bindings examples include src tests -name '*.cpp' -o -name '*.h' \
  -o -name '*.cu' -o -name '*.cuh')
CONFIGURE := cmake -S . -G Ninja -DROWKIT_TESTS=ON --log-level=WARNING

# Builds and runs the tests of the core and the CPU back end in the configured folder $(1).
# Neither ThreadSanitizer nor qemu-user 7 survives a forked child that starts threads.
define test-cpu-only
cmake --build $(1) -j $(JOBS) --target rowkit_conformance rowkit_core_tests
GTEST_FILTER='-Fork.*' ctest --test-dir $(1) -j $(JOBS) --output-on-failure \
  -R '^(core|conformance.cpu)$$'
endef

.PHONY: demo example test test-cpp test-python bench sanitize lint format install clean
.PHONY: sweep growth build-cpp check-device gpu-check gpu-deps
.PHONY: wheel sdist test-install test-clang test-arm test-races test-old-torch
.SECONDARY:

demo: install $(DONE)/group-demo
	@$(BIN)/python examples/movielens.py

example: install $(DONE)/group-example
	@$(BIN)/python examples/rating_model.py

test: test-cpp test-python

test-cpp: build-cpp
	ctest --test-dir build/cpp -j $(JOBS) --output-on-failure

build-cpp: $(DONE)/gtest
	$(CONFIGURE) -B build/cpp $(CMAKE_FLAGS)
	cmake --build build/cpp -j $(JOBS)

# The tests of the device back ends load these.
test-python: export ROWKIT_FAKES = $(abspath build/cpp/tests/cpp/vendors)
test-python: export ROWKIT_CUDA_EMULATED = $(abspath build/cpp/tests/cpp/cuda/librowkit_cuda_emulated.so)
test-python: export ROWKIT_CUDA_MODULE = $(abspath build/cpp/src/librowkit_cuda.so)
test-python: install build-cpp $(DONE)/group-test $(DONE)/redis
	$(BIN)/python -m pytest -q

# The front end uses private parts of PyTorch, which change between releases.
test-old-torch: install
	$(BIN)/python -m venv --without-pip build/old-torch
	$(BIN)/pip --python build/old-torch install -q --group old-torch
	mkdir -p build/old-torch/lent
	ln -sfn $(abspath .venv)/lib/python*/site-packages/rowkit build/old-torch/lent
	PYTHONPATH=$(abspath build/old-torch/lent) build/old-torch/bin/python -m pytest -q \
	  tests/python/torch_frontend

# For the owner of a real device: DEVICE=ascend, or DEVICE=kunlun with KUNLUN_SDK=<folder>.
check-device: MODULE = $(abspath build/device/src/librowkit_$(DEVICE).so)
check-device: install $(DONE)/gtest
	$(if $(DEVICE),,$(error set DEVICE to ascend or kunlun))
	$(CONFIGURE) -B build/device -DROWKIT_CUDA=OFF '-DROWKIT_KUNLUN_SDK=$(KUNLUN_SDK)'
	cmake --build build/device -j $(JOBS) --target rowkit_conformance rowkit_$(DEVICE)
	build/device/tests/cpp/rowkit_conformance --backend=$(MODULE) --gtest_brief=1
	$(BIN)/python -m bench.device $(DEVICE):0 --backend $(MODULE)

# Only a whole run, without BENCH_FLAGS, draws the chart anew.
bench: install $(DONE)/group-bench $(DONE)/redis
	@$(MAKE) -s $(FBGEMM_VENV)/done || echo "FBGEMM could not be installed; going on without it."
	$(BIN)/python -m bench --fbgemm-python $(FBGEMM_VENV)/bin/python --json build/bench.json \
	  $(BENCH_FLAGS)
	$(if $(BENCH_FLAGS),,$(BIN)/python -m bench.chart build/bench.json docs/speedups.svg)

# Workloads that nobody has tuned for. The test group has Paddle, which is one of the peers.
sweep: install $(DONE)/group-test
	$(BIN)/python -m bench.sweep $(SWEEP_FLAGS)

growth: install $(DONE)/group-test
	$(BIN)/python -m bench.sweep.growth

# Needs no network and no .venv; see docs/cuda.md.
gpu-check:
	JOBS=$(JOBS) scripts/gpu-check $(PYTHON) $(GPU_DEPS)

gpu-deps:
	scripts/unpack-packages $$(dpkg --print-architecture) $(GPU_DEPS) $(LIBRARY_PACKAGES)
	$(PYTHON) -m pip install -q --upgrade --target $(GPU_DEPS)/python 'nanobind>=3.1,<4'

sanitize: $(DONE)/gtest
	$(CONFIGURE) -B build/sanitize -DROWKIT_SANITIZE=address,undefined -DROWKIT_CUDA=OFF \
	  -DCMAKE_BUILD_TYPE=None -DCMAKE_CXX_FLAGS='-O1 -g1'
	cmake --build build/sanitize -j $(JOBS)
	ctest --test-dir build/sanitize -j $(JOBS) --output-on-failure

# Some tests ask for more memory than there is, and expect an error.
test-races: export TSAN_OPTIONS = allocator_may_return_null=1
test-races: $(DONE)/gtest
	$(CONFIGURE) -B build/races -DROWKIT_SANITIZE=thread -DROWKIT_CUDA=OFF -DROWKIT_REMOTE=OFF \
	  -DCMAKE_BUILD_TYPE=None -DCMAKE_CXX_FLAGS='-O1 -g1'
	$(call test-cpu-only,build/races)

test-clang: $(DONE)/gtest
	scripts/install-packages clang-$(CLANG_VERSION)
	rm -f build/clang/CMakeCache.txt
	$(CONFIGURE) -B build/clang -DROWKIT_CUDA=OFF -DROWKIT_WERROR=ON \
	  -DCMAKE_C_COMPILER=clang-$(CLANG_VERSION) -DCMAKE_CXX_COMPILER=clang++-$(CLANG_VERSION) \
	  '-DCMAKE_PREFIX_PATH=$(HIGHWAY_PREFIX)'
	cmake --build build/clang -j $(JOBS)
	ctest --test-dir build/clang -j $(JOBS) --output-on-failure

test-arm: build/arm64-packages
	$(CONFIGURE) -B build/arm -DROWKIT_CUDA=OFF -DROWKIT_REMOTE=OFF -DROWKIT_WERROR=ON \
	  --toolchain cmake/aarch64.cmake -DCMAKE_FIND_ROOT_PATH=$(abspath $<)
	$(call test-cpu-only,build/arm)

build/arm64-packages: | $(DONE)/venv
	scripts/install-packages g++-aarch64-linux-gnu qemu-user
	scripts/unpack-packages arm64 $@.part $(LIBRARY_PACKAGES)
	mv $@.part $@

# It has the CUDA back end if nvcc is found, unless CMAKE_ARGS says -DROWKIT_CUDA=OFF.
wheel: $(DONE)/group-build $(DONE)/group-dist
	rm -f build/wheel/*.whl dist/*.whl
	$(BIN)/pip wheel -q --no-deps --no-build-isolation -C build-dir=build/wheel -w build/wheel .
	PATH="$(abspath $(BIN)):$$PATH" python scripts/bundle_wheel.py build/wheel/*.whl dist

sdist: $(DONE)/group-build $(DONE)/group-dist
	rm -f dist/*.tar.gz
	$(BIN)/python -m build -q --sdist --no-isolation

test-install: wheel sdist $(DONE)/group-test
	scripts/install-packages ccache git
	$(BIN)/python -m pytest -q tests/install

lint: $(DONE)/gtest $(DONE)/group-build $(DONE)/group-lint
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	@$(BIN)/clang-format --dry-run -Werror $(CPP_FILES)
	$(CONFIGURE) -B build/lint -DROWKIT_CUDA=OFF -DROWKIT_PYTHON=ON \
	  -DPython_EXECUTABLE=$(abspath $(BIN))/python
	@printf '%s\n' $(filter %.cpp,$(CPP_FILES)) | \
	  xargs -P $(JOBS) -n 1 $(BIN)/clang-tidy --quiet -p build/lint

format: $(DONE)/group-lint
	$(BIN)/ruff format
	@$(BIN)/clang-format -i $(CPP_FILES)

install: $(DONE)/rowkit

clean:
	rm -rf build dist $(DONE)/rowkit

$(DONE)/venv:
	scripts/install-packages $(PACKAGES)
	$(PYTHON) -m venv .venv
	$(BIN)/pip install -q 'pip>=25.1'
	@mkdir -p $(DONE) && touch $@

$(DONE)/gtest: $(DONE)/venv
	scripts/install-packages libgmock-dev libgtest-dev
	@touch $@

$(DONE)/redis: $(DONE)/venv
	scripts/install-packages redis-server
	@touch $@

$(DONE)/group-%: pyproject.toml $(DONE)/venv
	$(BIN)/pip install -q --group $*
	@touch $@

# The benchmark lends it the rowkit of .venv, so it has the same Python.
$(FBGEMM_VENV)/done: pyproject.toml
	@echo "Installing FBGEMM and its PyTorch in $(FBGEMM_VENV)."
	$(BIN)/python -m venv --without-pip $(FBGEMM_VENV)
	$(BIN)/pip --python $(FBGEMM_VENV) install -q --group fbgemm
	$(BIN)/pip --python $(FBGEMM_VENV) install -q --no-deps --group torchrec
	@touch $@

$(DONE)/rowkit: $(SOURCES) $(DONE)/group-build
	@echo "Building rowkit; the first time takes a minute or two."
	$(BIN)/pip install -q --no-build-isolation -C build-dir=build/python \
	  -C cmake.define.ROWKIT_CUDA=$(CUDA) .
	@touch $@
