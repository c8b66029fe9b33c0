# Every target sets up what it needs, in a virtual environment of this folder.
#   PYTHON=python3.12   the interpreter (default: the first of python3, python3.11 and python3.12 that fits)
#   EXTRA=ci            what the tests and linters install: `ci` adds PyTorch and MPI to `test`
#   TEXT=book.txt       the text that `make demo` learns, in UTF-8
#   ARGS='-k gru'       more arguments for pytest, the demo or the benchmarks

SUPPORTED := import sys; sys.exit(not (3, 11) <= sys.version_info[:2] <= (3, 12))
ifndef PYTHON
PYTHON := $(shell for python in python3 python3.11 python3.12; do \
	$$python -c '$(SUPPORTED)' 2>/dev/null && echo $$python && exit; done; echo python3)
endif
VENV := .venv-$(shell "$(PYTHON)" -c 'import sys; print("%d.%d" % sys.version_info[:2])' 2>/dev/null)
EXTRA ?= test
RUN := $(VENV)/bin/python
export PATH := $(abspath $(VENV))/bin:$(PATH)

.PHONY: help demo test test-slow test-theano lint bench bench-quick

help:
	@echo 'make demo         train a character language model, and compare with stock scan'
	@echo 'make test         run the tests'
	@echo 'make test-slow    run the long tests: sanitizers, fresh installs, Python 3.12'
	@echo "make test-theano  run Theano's own scan tests with the rewrite on and off"
	@echo 'make lint         run ruff and mypy'
	@echo 'make bench        run the benchmarks (bench-quick: a few of them)'

demo: $(VENV)/.base
	@$(RUN) examples/demo.py $(if $(TEXT),"$(TEXT)") $(ARGS)

test: $(VENV)/.extra-$(EXTRA)
	$(RUN) -m pytest -n 2 -m 'not slow' $(ARGS)

test-slow: $(VENV)/.extra-$(EXTRA)
	$(RUN) -m pytest -n 2 -m slow $(ARGS)

test-theano: $(VENV)/.extra-$(EXTRA)
	$(RUN) tests/theano_suite.py $(ARGS)

lint: $(VENV)/.extra-$(EXTRA)
	$(RUN) -m ruff check .
	$(RUN) -m mypy

bench: $(VENV)/.extra-bench
	$(RUN) -m benchmarks $(ARGS)

bench-quick: $(VENV)/.extra-bench
	$(RUN) -m benchmarks --quick $(ARGS)

$(VENV)/.theano:
	@"$(PYTHON)" -c '$(SUPPORTED)' || \
		{ echo 'mklrnn needs Python 3.11 or 3.12. Name one: make $(MAKECMDGOALS) PYTHON=python3.11' >&2; exit 1; }
	"$(PYTHON)" -m venv $(VENV)
	$(RUN) tools/install_theano.py
	@touch $@

$(VENV)/.base: $(VENV)/.theano pyproject.toml setup.py
	$(RUN) -m pip install --quiet --editable .
	@touch $@

$(VENV)/.extra-%: $(VENV)/.theano pyproject.toml setup.py
	$(RUN) -m pip install --quiet --editable '.[$*]'
	@touch $@
