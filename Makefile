# Every target sets up what it needs, in a virtual environment of this folder.
#   PYTHON=python3.12   the interpreter (default: a Python 3.11 or 3.12 of the machine, or else one of our own)
#   EXTRA=ci            what the tests and linters install: `ci` adds PyTorch and MPI to `test`
#   TEXT=book.txt       the text that `make demo` learns, in UTF-8
#   ARGS='-k gru'       more arguments for pytest, the demo or the benchmarks

ifneq ($(shell uname -s),Linux)
$(error mklrnn runs only on Linux; on macOS or Windows, use a Linux container or WSL 2)
endif

SUPPORTED := import sys; sys.exit(not (3, 11) <= sys.version_info[:2] <= (3, 12))
COMPLETE := import ensurepip, os, sysconfig; os.stat(sysconfig.get_path("include") + "/Python.h")
HAS_COMPILER := version=$$(g++ -dumpversion 2>/dev/null) && test "$${version%%.*}" -ge 9
CAN_FETCH := import sys; sys.exit(sys.version_info < (3, 8))
OWN_PYTHON := .python/bin/python3.12
ifndef PYTHON
PYTHON := $(shell $(HAS_COMPILER) && for python in python3 python3.11 python3.12; do \
	$$python -c '$(COMPLETE); $(SUPPORTED)' 2>/dev/null && echo $$python && exit; done; echo $(OWN_PYTHON))
endif
ifeq ($(PYTHON),$(OWN_PYTHON))
VENV := .venv-3.12
else
VENV := .venv-$(shell "$(PYTHON)" -c 'import sys; print("%d.%d" % sys.version_info[:2])' 2>/dev/null)
endif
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

$(OWN_PYTHON):
	@for python in python3 python3.14 python3.13 python3.12 python3.11 python3.10 python3.9 python3.8 python; do \
		$$python -c '$(CAN_FETCH)' 2>/dev/null && exec $$python tools/get_python.py .python $$($(HAS_COMPILER) || echo gxx); done; \
	echo 'mklrnn needs Python 3.11 or 3.12 and g++ 9 or later. Install those, or any Python from 3.8 on, with which make fetches them.' >&2; exit 1

$(VENV)/.theano: | $(filter $(OWN_PYTHON),$(PYTHON))
	@"$(PYTHON)" -c '$(SUPPORTED)' || \
		{ echo 'mklrnn needs Python 3.11 or 3.12. Name one: make $(MAKECMDGOALS) PYTHON=python3.11' >&2; exit 1; }
	"$(PYTHON)" -m venv $(VENV)
	@test ! -e .python/bin/g++ || ln -sf ../../.python/bin/g++ $(VENV)/bin/g++
	$(RUN) tools/install_theano.py
	@touch $@

$(VENV)/.base: $(VENV)/.theano pyproject.toml setup.py
	$(RUN) -m pip install --quiet --prefer-binary --editable .
	@touch $@

$(VENV)/.extra-%: $(VENV)/.theano pyproject.toml setup.py
	$(RUN) -m pip install --quiet --prefer-binary --editable '.[$*]'
	@touch $@
