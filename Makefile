PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/installed

.PHONY: demo test lint format

$(INSTALLED): pyproject.toml constraints.txt
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet -c constraints.txt -e '.[dev,fbgemm]'
	touch $@

demo: $(INSTALLED)
	$(BIN)/specgen build specs/unary.yaml
	$(BIN)/python generated/unary.py

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/black --check --quiet gen templates tests generated
	$(BIN)/mypy gen templates
	$(BIN)/specgen build --check specs

test: lint
	$(BIN)/pytest -q -n 2

format: $(INSTALLED)
	$(BIN)/ruff check --fix-only --quiet gen templates tests
	$(BIN)/black --quiet gen templates tests
	$(BIN)/specgen build specs
