PYTHON ?= python3
BIN := .venv/bin

.PHONY: install demo test soak bench lint

install: .venv/.installed

demo: install
	@name=demo-$$$$; trap : INT; \
	$(BIN)/skyiac up examples/hello.yaml -c $$name -y; ran=$$?; \
	$(BIN)/skyiac down $$name -y && exit $$ran

test: .venv/.developing
	@tests/rig/install-programs
	@tests/rig/install-providers
	@tests/rig/install-engines
	$(BIN)/pytest -n 2 --dist loadgroup

soak: .venv/.developing
	@tests/rig/install-programs
	@tests/rig/install-providers
	@tests/rig/install-engines
	$(BIN)/pytest -n 3 --dist loadgroup -m soak

bench: .venv/.developing
	@tests/rig/install-programs bench
	$(BIN)/python -m benchmarks.run

lint: .venv/.developing
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo

$(BIN)/python:
	$(PYTHON) -m venv .venv

# Compiling every module of the clouds' SDKs takes minutes, and few of them are ever imported.
.venv/.installed: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --no-compile --editable '.[all]'
	@$(BIN)/python -m compileall -q skyiac programs
	@touch $@

.venv/.developing: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --no-compile --editable '.[all,dev]'
	@$(BIN)/python -m compileall -q skyiac programs
	@touch $@ .venv/.installed
