PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint stress clean

demo: .venv/.installed
	$(BIN)/somrpm run sample_data/indian_pines.hdr -o out/demo
	@echo "The picture is out/demo/similarity.png; open out/demo/report.html to explore it."

test: .venv/.installed-dev
	$(BIN)/pytest -n auto

lint: .venv/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

stress: .venv/.installed-dev
	$(BIN)/pytest -m stress

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/.installed: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable .
	touch $@

.venv/.installed-dev: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable '.[dev,dask]'
	touch $@ .venv/.installed

clean:
	rm -rf .venv .venv-peers build dist out
