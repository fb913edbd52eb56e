PYTHON ?= $(shell command -v python$$(cat .python-version) || echo python3)
BIN := .venv/bin

.PHONY: demo test lint oldest stress bench clean

demo: .venv/.installed
	$(BIN)/somrpm run sample_data/indian_pines.hdr -o out/demo
	@echo "The picture is out/demo/similarity.png; open out/demo/report.html to explore it."

test: .venv/.installed-dev
	$(BIN)/pytest -n auto --maxprocesses 4

lint: .venv/.installed-dev node_modules/.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	npm run --silent lint

# Every "name>=version" of the product's own dependencies becomes "name==version".
oldest:
	$(PYTHON) -m venv --clear .venv-oldest
	sed -n '/^dependencies/,/^cuda/p' pyproject.toml | sed 's/\[distributed\]//' \
	    | grep -oE '[a-z0-9-]+>=[0-9.]+' | sed 's/>=/==/' > .venv-oldest/lowest.txt
	.venv-oldest/bin/pip install --quiet --constraint .venv-oldest/lowest.txt --editable '.[dev,dask,vendor]'
	NUMBA_CACHE_DIR=$(CURDIR)/.venv-oldest/cache .venv-oldest/bin/pytest -n auto --maxprocesses 4

stress: .venv/.installed-dev
	$(BIN)/pytest -m stress

# BENCH=--quick leaves UMAP out, and BENCH='picture memory' runs only those benchmarks.
bench: .venv/.installed-dev .venv-peers/.installed
	$(BIN)/python benchmarks/all.py $(BENCH)

.venv-peers/.installed:
	$(PYTHON) -m venv .venv-peers
	.venv-peers/bin/pip install --quiet fastersom minisom pillow umap-learn \
	    $(if $(shell command -v nvidia-smi),cupy-cuda13x)
	touch $@

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/.installed: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable .
	$(BIN)/python -m compileall -q somrpm somrpm_cli
	touch $@

.venv/.installed-dev: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable '.[dev,dask,vendor]'
	$(BIN)/python -m compileall -q somrpm somrpm_cli
	touch $@ .venv/.installed

node_modules/.installed: package.json
	npm install --no-package-lock --no-audit --no-fund --loglevel=error
	touch $@

clean:
	rm -rf .venv .venv-peers .venv-oldest node_modules build dist out
