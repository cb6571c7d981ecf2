PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
INSTALLED := $(VENV)/.installed
ENGINES := $(VENV)/.engines

.PHONY: demo test test-slow test-figures test-bounds lint benchmark peers install

demo: $(INSTALLED)
	@$(BIN)/python examples/demo.py

test: $(INSTALLED)
	$(BIN)/pytest -n 2 -m "not slow"

test-slow: $(ENGINES)
	$(BIN)/pytest -n 2 -m "slow and not figures"

test-figures: $(INSTALLED)
	$(BIN)/pytest -n 2 -m figures

# Numba would take unchecked code from its cache, so this has its own.
test-bounds: $(INSTALLED)
	NUMBA_BOUNDSCHECK=1 NUMBA_CACHE_DIR=$(VENV)/checked-kernels $(BIN)/pytest -m "not slow" \
		tests/robustness/test_fuzz.py tests/text/test_tokenizer.py tests/text/test_subwords.py tests/learning/test_fused.py \
		tests/training/test_default_model.py::test_the_shortcut_gives_the_modules_logits

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

benchmark: $(INSTALLED)
	@$(BIN)/python -m benchmarks.speed

peers: $(INSTALLED)
	$(BIN)/pip install --quiet --constraint constraints.txt --editable ".[dev,bench]"
	$(BIN)/python -m benchmarks.peers $(if $(VECTORS),--vectors "$(VECTORS)")

install: $(INSTALLED)

# Progress goes to standard error, so that `make benchmark` prints only JSON. Torch goes first, so that no other
# package's range can choose its build. pip would compile bytecode on one core; a file that fails to is no error.
$(INSTALLED): pyproject.toml constraints.txt
	@echo "Installing into $(VENV) ..." >&2
	@$(PYTHON) -m venv $(VENV)
	@$(BIN)/pip install --quiet --no-compile --requirement constraints.txt >&2
	@$(BIN)/pip install --quiet --no-compile --constraint constraints.txt --editable ".[dev]" >&2
	@$(BIN)/python -m compileall -qq -j 0 -x "/tests?/" $(VENV)/lib || true
	@touch $@

$(ENGINES): $(INSTALLED)
	@echo "Installing Spark and Ray into $(VENV) ..." >&2
	@$(BIN)/pip install --quiet --no-compile --constraint constraints.txt --editable ".[dev,engines]" >&2
	@touch $@
