# make demo [PORT=8000]      the demo site; with DATABASE_URL and REDIS_URL it runs as in production
# make test [DB=postgres] [ARGS="-k stop"]
# make test-slow             most browser tests, installs in other projects, and killed workers and services
# make bench [ARGS="--peers"]
# make rabbitmq              runs on a real RabbitMQ; needs Debian's rabbitmq-server
# make llama                 runs the chat against a real model; needs llama.cpp's llama-server
# make firefox               runs the chat's main path in Firefox; needs Debian's firefox-esr
# make onnx                  runs the local embedding model; downloads MiniLM
# make lint
# make messages              updates and compiles the translations; needs gettext

PYTHON ?= python3
VENV ?= .venv
PORT ?= 8000
DB ?= sqlite

BIN = $(VENV)/bin
PYTEST = TEST_DB=$(DB) $(BIN)/python -m pytest --numprocesses 4 --dist loadfile --no-loadscope-reorder

# Tests start many processes, and each would compile the package again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-slow bench lint setup

demo: $(VENV)/.demo
	@exec $(BIN)/python -m project.demo --port $(PORT)

test: setup
	$(PYTEST) -m "not slow" $(ARGS)

test-slow: setup
	$(PYTEST) -m slow $(ARGS)

bench: setup
	@$(BIN)/python -m tests.benchmarks $(ARGS)

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache
	$(BIN)/python -m django makemigrations --check --dry-run --settings tests.settings

.PHONY: chaos
chaos: setup
	CHAOS_RUNS=1000 $(BIN)/python -m pytest tests/faults/test_chaos.py --capture no -o faulthandler_timeout=0

.PHONY: rabbitmq
rabbitmq: setup
	$(BIN)/python -m pytest tests/install/rabbitmq.py

.PHONY: onnx
onnx: setup
	$(BIN)/python -m pytest tests/embeddings/local_model.py

.PHONY: firefox
firefox: setup
	$(BIN)/python -m pytest tests/browser/firefox.py

LLAMA_MODEL ?= $(VENV)/smollm2.gguf

.PHONY: llama
llama: setup $(LLAMA_MODEL)
	LLAMA_MODEL=$(abspath $(LLAMA_MODEL)) $(BIN)/python -m pytest tests/llm/llama_cpp.py -o faulthandler_timeout=0

$(VENV)/smollm2.gguf: | $(BIN)/python
	$(PYTHON) -m venv $(VENV)/gguf
	$(VENV)/gguf/bin/python -m pip install --quiet --disable-pip-version-check gguf safetensors huggingface_hub
	$(VENV)/gguf/bin/python tests/llm/make_gguf.py $@

.PHONY: messages
messages: setup
	cd agentenkit && $(abspath $(BIN))/django-admin makemessages --all --no-location --no-obsolete --no-wrap
	cd agentenkit && $(abspath $(BIN))/django-admin compilemessages

setup: $(VENV)/.dev

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Python 3.11 or later is needed: name one with PYTHON=")'
	$(PYTHON) -m venv $(VENV)

$(VENV)/.demo: requirements.txt pyproject.toml | $(BIN)/python
	@echo "Installing the requirements into $(VENV)"
	@$(BIN)/python -m pip install --quiet --disable-pip-version-check --requirement requirements.txt
	@touch $@

$(VENV)/.dev: pyproject.toml | $(BIN)/python
	@echo "Installing the requirements and the development tools into $(VENV)"
	@$(BIN)/python -m pip install --quiet --disable-pip-version-check --editable '.[dev]'
	@touch $@ $(VENV)/.demo
