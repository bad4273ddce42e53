PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/installed
FBGEMM ?= $(shell nvidia-smi -L >/dev/null 2>&1 && echo fbgemm-cuda || echo fbgemm)

.PHONY: demo bytecode types style quick test test-all test-gpu lint format test-compat bench bench-timing

$(INSTALLED): pyproject.toml constraints.txt
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet -c constraints.txt -e '.[dev,$(FBGEMM),onnx,slurm,triton]'
	touch $@

demo: $(INSTALLED)
	$(BIN)/specgen build specs/unary.yaml
	$(BIN)/python generated/unary.py

# Hundreds of the tests' processes import the package, also where Python writes no bytecode.
bytecode: $(INSTALLED)
	$(BIN)/python -m compileall -q gen

types: $(INSTALLED)
	$(BIN)/mypy gen

style: bytecode
	$(BIN)/ruff check .
	$(BIN)/black --check --quiet gen tests
	$(BIN)/black --check --quiet --line-length 88 generated
	$(BIN)/specgen schema | cmp - schema/spec.schema.json
	$(BIN)/specgen build --check specs

lint: style types

quick: bytecode
	$(BIN)/ruff check gen tests
	$(BIN)/pytest -q -n 2 --dist worksteal -m "not slow and not exhaustive"

test: lint
	FEWER_EXAMPLES=4 $(BIN)/pytest -q -n 2 --dist worksteal -m "not exhaustive"

test-all: lint
	$(BIN)/pytest -q -n 2 --dist worksteal

# Installs nothing: PYTHON needs only torch and pytest. It leaves out tests/conftest.py.
test-gpu:
	$(PYTHON) -c "import sys, torch; torch.cuda.is_available() or sys.exit('torch finds no CUDA GPU')"
	$(PYTHON) -m pytest -q --durations 5 --confcutdir tests/gpu tests/gpu

format: $(INSTALLED)
	$(BIN)/ruff check --fix-only --quiet gen tests
	$(BIN)/black --quiet gen tests
	$(BIN)/specgen schema > schema/spec.schema.json
	$(BIN)/specgen build specs

# About 12 GB. IPEX needs torch 2.8.0, and each fbgemm needs its own torch.
WITH_2.8.0 := intel-extension-for-pytorch==2.8.0
WITH_2.14.1 := fbgemm-gpu-cpu==1.9.0

.compat/%/installed:
	test -x $(@D)/bin/pip || $(PYTHON) -m venv $(@D)
	$(@D)/bin/python -m pip install --quiet torch==$* $(WITH_$*) numpy onnx onnxruntime onnxscript transformers
	touch $@

TRITONS := $(addprefix .compat/triton-,3.6.0 3.8.0 3.9.0)

.compat/triton-%:
	$(BIN)/pip install --quiet --no-deps --target $@ triton==$*

test-compat: $(INSTALLED) .compat/2.8.0/installed .compat/2.14.1/installed $(TRITONS)
	for triton in $(TRITONS); do PYTHONPATH=$(CURDIR)/$$triton $(BIN)/pytest -q tests/runtime/kernels || exit; done
	$(BIN)/python tests/compat.py .compat/2.8.0/bin/python $(BIN)/python .compat/2.14.1/bin/python
	$(BIN)/pytest -q tests/runtime/across tests/recordings -k real_versions

# Under half an hour, and about five hours, on a machine that is doing nothing else.
bench bench-timing: export PYTHONPATH := tests
bench-timing: $(INSTALLED)
	mkdir -p build/bench
	$(BIN)/python tests/benchmarks/timing_accuracy.py build/bench/timing.json
	$(BIN)/python tests/benchmarks/build_speed.py

bench: bench-timing
	$(BIN)/python tests/benchmarks/timing_ablation.py
	$(BIN)/python tests/benchmarks/overheads.py build/bench/overheads.json
	$(BIN)/python tests/benchmarks/environment_accuracy.py build/bench/environments.json
	$(BIN)/python tests/benchmarks/gate_accuracy.py build/bench/gate.json
	$(BIN)/python tests/benchmarks/equivalence_accuracy.py build/bench/equivalence.json
	$(BIN)/python tests/benchmarks/decomposed_operators.py
	$(BIN)/python tests/benchmarks/stress_accuracy.py build/bench/stress.json --seeds 2
	rm -f build/bench/operators.json
	$(BIN)/python tests/benchmarks/stress_operators.py build/bench/operators.json --budget 4
	$(BIN)/python tests/benchmarks/memory_accuracy.py
	$(BIN)/python generated/kernels/liger.py
	$(BIN)/python generated/kernels/fla.py
	$(BIN)/python tests/benchmarks/invariant_accuracy.py
	$(BIN)/python tests/benchmarks/distribution_accuracy.py
	$(BIN)/python tests/benchmarks/rank_accuracy.py
	$(BIN)/python tests/benchmarks/language_models.py
	$(BIN)/python tests/benchmarks/explain_accuracy.py build/bench/explain.json
	$(BIN)/python tests/benchmarks/capture_accuracy.py
	$(BIN)/python tests/benchmarks/serving.py
	$(BIN)/python tests/benchmarks/large_reports.py
	$(BIN)/python tests/benchmarks/large_tensors.py
	$(BIN)/python tests/benchmarks/training_step.py
	$(BIN)/python tests/benchmarks/training_step.py --full
