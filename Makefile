PYTHON ?= python3
BIN := .venv/bin
READY := .venv/.ready
# The set-up compiles nothing ahead, so each module must be compiled once and kept.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: setup test test-hub test-sweep test-windows test-arm lint demo gpu

setup: $(READY)

# PyTorch goes first and alone, so that no other package's range pulls in a different build.
$(READY): pyproject.toml requirements-dev.txt
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --no-compile $$(grep '^torch==' requirements-dev.txt)
	$(BIN)/python -m pip install --quiet --no-compile --constraint requirements-dev.txt --editable '.[dev]'
	touch $@

# These test the CPU's paths, which a GPU would take the place of.
test test-hub test-sweep: export CUDA_VISIBLE_DEVICES :=

test: $(READY)
	$(BIN)/pytest --numprocesses 2 --dist loadfile -m "not hub and not gpu and not sweep"

# These are slow, or download about 3 GB of published models.
test-hub: $(READY)
	$(BIN)/pytest --numprocesses 2 --dist loadfile -m hub

test-sweep: $(READY)
	$(BIN)/pytest --numprocesses 2 -m sweep

# These emulate another machine, so they are slow and CI leaves them out. See docs/machines.md.
WINDOWS_TESTS := $(addprefix tests/, test_files.py test_addresses.py cli \
	data/test_corpus.py data/test_memories.py data/test_monolingual.py data/test_siblings.py data/test_staging.py \
	data/test_text.py data/test_tokens.py translating/updating/test_update.py training/test_resume.py \
	promises/test_formats.py pretrained/test_opening.py pretrained/firefox/test_downloads.py \
	server/serve/test_command.py server/serve/test_queueing.py decoding/test_replay.py \
	documents/test_docx.py documents/test_po.py documents/test_xliff.py \
	engine/test_openmp.py engine/test_int8.py engine/test_int8_shortlist.py engine/test_twins.py engine/test_bf16.py)
ARM_TESTS := $(addprefix tests/, test_main_job.py engine/test_openmp.py engine/test_int8.py \
	engine/test_int8_attention.py engine/test_int8_shortlist.py)

test-windows:
	scripts/windows_python.sh -m pytest tests/test_main_job.py
	scripts/windows_python.sh -m pytest -m "not hub" $(WINDOWS_TESTS)

test-arm:
	scripts/arm_python.sh -m pytest -k "not 65536 and not wide" $(ARM_TESTS)

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

demo: $(READY)
	$(BIN)/headwise demo

gpu: $(READY)
	$(BIN)/python scripts/check_gpu.py
