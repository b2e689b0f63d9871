VENV ?= .venv
BIN = $(VENV)/bin
UV = .venv-uv/bin/uv

.PHONY: demo test lint

demo: $(VENV)/.sorter
	$(BIN)/sorter demo

test: $(VENV)/.dev
	$(BIN)/pytest -m realtime
	$(BIN)/pytest -m "not realtime" --numprocesses 2 --dist loadfile

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

ifneq ($(wildcard /etc/nv_tegra_release),)
# A Jetson's OpenCV and TensorRT are packages of the system's Python.
$(VENV)/.python:
	/usr/bin/python3 -m venv --clear --system-site-packages $(VENV)
	touch $@
else
# uv finds the interpreter that .python-version names, or downloads it into the checkout. A service must be able to
# read it, so the environment names its real path, and not a link in a home directory.
export UV_PYTHON_INSTALL_DIR = $(CURDIR)/.venv-uv/python
REAL_PYTHON = $(UV) run --quiet --no-project python -c 'import os, sys; print(os.path.realpath(sys.executable))'
$(VENV)/.python: .python-version | $(UV)
	$(UV) venv --quiet --clear --seed --python "$$($(REAL_PYTHON))" $(VENV)
	touch $@
endif

$(UV):
	python3 -m venv .venv-uv
	.venv-uv/bin/pip install --quiet uv

$(VENV)/.sorter: pyproject.toml $(VENV)/.python
	$(BIN)/pip install --quiet --editable .
	touch $@

$(VENV)/.dev: pyproject.toml $(VENV)/.python
	$(BIN)/pip install --quiet --editable '.[dev,mqtt]'
	touch $@ $(VENV)/.sorter
