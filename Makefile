# Needs only Python and make. Everything that it installs stays in .tools/ and .venv/.
PYTHON ?= python3
UV := .tools/bin/uv
UV_VERSION := 0.14.0
export UV_CACHE_DIR ?= $(CURDIR)/.tools/cache
export UV_PYTHON_INSTALL_DIR ?= $(CURDIR)/.tools/python

.PHONY: demo test check format docs bench

demo: $(UV)
	$(UV) run --quiet --no-dev terzetto demo $(ARGS)

test: $(UV)
	$(UV) run pytest $(ARGS)

check: $(UV)
	$(UV) run ruff check
	$(UV) run ruff format --check
	$(UV) run mypy
	$(UV) run lint-imports

format: $(UV)
	$(UV) run ruff check --fix-only
	$(UV) run ruff format

docs: $(UV)
	$(UV) run python docs/write_reference.py

bench: $(UV)
	PATH="$(CURDIR)/.tools/bin:$$PATH" $(UV) run python -m benchmarks $(ARGS)

# Debian's Python can come with pip and no venv, or the other way round.
$(UV):
	$(PYTHON) -m venv .tools && .tools/bin/python -m pip install --quiet --disable-pip-version-check uv==$(UV_VERSION) \
		|| { rm -rf .tools && $(PYTHON) -m pip install --quiet --target .tools uv==$(UV_VERSION); }
