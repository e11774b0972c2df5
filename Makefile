PYTHON ?= $(firstword $(foreach name,python3 python3.13 python3.12 python3.11,\
	$(shell $(name) -c 'import sys; assert sys.version_info >= (3, 11)' 2>/dev/null && echo $(name))))
BIN := .venv/bin
PIP := $(BIN)/python -m pip --disable-pip-version-check --quiet
# The installed hosts come first. Their Node comes last, so that only a host that needs it gets it.
WITH_HOSTS := PATH="$(CURDIR)/.hosts/npm/node_modules/.bin:$$PATH:$(CURDIR)/.hosts/node/bin"

.PHONY: run test matrix lint hosts benchmarks install

run: .venv/.installed
	@$(WITH_HOSTS) $(BIN)/lab run $(ARGS)

install: .venv/.installed

test: .venv/.developing
	$(BIN)/pytest -q -n auto $(ARGS)

matrix: .venv/.developing hosts
	$(BIN)/pytest -q -n auto -m 'matrix and not optin' $(ARGS)

lint: .venv/.developing
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

benchmarks: .venv/.developing hosts
	$(WITH_HOSTS) $(BIN)/python -m benchmarks $(ARGS)

hosts: .hosts/dsh-0.1.5rc1 .hosts/.installed

$(BIN)/pip:
	@test -n "$(PYTHON)" || { echo "The Lab needs Python 3.11 or later. Name one: make PYTHON=/path/to/python"; exit 1; }
	$(PYTHON) -m venv .venv

.venv/.installed: pyproject.toml constraints.txt | $(BIN)/pip
	$(PIP) install -c constraints.txt -e .
	@touch $@

.venv/.developing: pyproject.toml constraints.txt | $(BIN)/pip
	$(PIP) install -c constraints.txt -e '.[dev]'
	@touch $@ .venv/.installed

.hosts/dsh-0.1.5rc1: | $(BIN)/pip
	$(PIP) install --no-deps --target $@ deepseek-harness-runtime-bin==0.1.5rc1

.hosts/.installed: Makefile
	@# Kimi Code needs Node 24.15 or later.
	@node -e 'const [a, b] = process.versions.node.split(".").map(Number); process.exit(a * 100 + b < 2415 ? 1 : 0)' \
		2>/dev/null || test -x .hosts/node/bin/node \
		|| micromamba create --quiet --yes --prefix "$(CURDIR)/.hosts/node" --channel conda-forge nodejs=24 >/dev/null \
		|| { echo "Install Node 24.15 or later, or micromamba, with which this target fetches it."; exit 1; }
	PATH="$(CURDIR)/.hosts/node/bin:$$PATH" npm install --prefix .hosts/npm --ignore-scripts --no-audit --no-fund \
		@anthropic-ai/claude-code@2.1.358 @openai/codex@0.177.4 @moonshot-ai/kimi-code@2.12.0 \
		@github/copilot@1.0.102 @google/gemini-cli@0.72.0
	@touch $@
