PYTHON ?= python3
VENV ?= .venv
BIN := $(abspath $(VENV))/bin
export PATH := $(PATH):$(HOME)/.cargo/bin
DEVELOP := VIRTUAL_ENV="$(abspath $(VENV))" "$(BIN)/maturin" develop --release

.PHONY: demo test test-all lint benchmark install install-dev environment

demo: install
	"$(BIN)/hushnet" demo

test: install-dev
	cargo test --release --locked --package hushnet-fhe
	"$(BIN)/pytest" -m "not system and not slow" --numprocesses 2 --dist loadfile

test-all: test
	"$(BIN)/pytest" -m system

lint: install-dev
	"$(BIN)/ruff" check
	"$(BIN)/ruff" format --check
	"$(BIN)/mypy"
	"$(BIN)/lint-imports"
	cargo fmt --check
	PYO3_PYTHON="$(BIN)/python" cargo clippy --locked --all-targets -- -D warnings
	PYO3_PYTHON="$(BIN)/python" cargo clippy --locked --no-default-features -- -D warnings

benchmark: install-dev
	"$(BIN)/python" benchmarks/against_concrete_ml.py

install: environment
	$(DEVELOP)

install-dev: environment
	$(DEVELOP) --extras torch,brevitas,cluster,llm,onnxruntime,dev

environment:
	@sh scripts/require_rust.sh
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "hushnet needs Python 3.11 or later. Name one, as in: make demo PYTHON=python3.12")'
	@test -x "$(BIN)/pip" || $(PYTHON) -m venv "$(VENV)"
	@test -x "$(BIN)/maturin" || "$(BIN)/pip" install --quiet "maturin>=1.9.4,<2"
