PYTHON ?= python3
BIN := .venv/bin
READY := .venv/.installed
VERBS := train inspect evaluate predict serve export compare sweep

.PHONY: help install $(VERBS) dashboard check-devices bench bench-throughput test test-slow lint format check-wheel check-lowest

help: ## List the targets. Verbs take options as ARGS="data.root=photos budget=300"
	@awk -F ':.*## ' '/^[a-z-]+:.*## / {printf "  %-17s %s\n", $$1, $$2}' $(MAKEFILE_LIST)

install: $(READY) ## Build .venv; every other target does so when needed

$(READY): pyproject.toml
	@$(PYTHON) -c 'import sys; sys.exit(0 if sys.version_info >= (3, 11) else "Python 3.11 or newer is needed: make PYTHON=python3.11")'
	@echo "Installing into .venv. The first time, this downloads PyTorch and takes a few minutes."
	@test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	@$(BIN)/pip install --quiet --disable-pip-version-check --editable '.[dev]'
	@touch $@

train: ## Train a model; with no ARGS, on the built-in data
inspect: ## Check and describe a data set
evaluate: ## Score a model or a predictions file
predict: ## Predict on images or video
serve: ## Answer over HTTP, with a page to try the model on
export: ## Write a model for onnxruntime or OpenVINO
compare: ## Compare the runs under runs/
sweep: ## Search for better options

# Unexpanded, so that Hydra's ${...} reaches Hydra.
unexport ARGS
$(VERBS): $(READY)
	@$(BIN)/cv-pipeline $@ $(value ARGS)

dashboard: $(READY) ## Show all runs side by side in TensorBoard, on this machine only
	@$(BIN)/tensorboard --logdir runs --host 127.0.0.1 --load_fast false $(value ARGS)

check-devices: $(READY) ## Prove this machine: train, resume, reload, export and compile on its devices
	@$(BIN)/python -m cv_pipeline.check_devices $(value ARGS)

.venv-peers/.installed: benchmarks/peers/requirements.txt | $(READY)
	@$(PYTHON) -m venv .venv-peers
	@.venv-peers/bin/pip install --quiet --disable-pip-version-check --requirement $< \
		$$($(BIN)/pip freeze | grep -E '^torch(vision)?==')
	@.venv-peers/bin/pip install --quiet --disable-pip-version-check --no-deps fastai
	@touch $@

bench: $(READY) .venv-peers/.installed ## Score the default model and race the peers, on the folder of data sets in ARGS
	@$(BIN)/python -m benchmarks.race $(value ARGS)

bench-throughput: $(READY) .venv-peers/.installed ## Training images a second, on the GPU if there is one
	@$(BIN)/python -m benchmarks.throughput $(value ARGS)

PYTEST := OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 --dist loadgroup

test: $(READY) ## Run the tests
	$(PYTEST) -m 'not slow' -rsfE $(value ARGS)

test-slow: $(READY) ## Run the longer tests that `test` leaves out
	$(PYTEST) -m slow $(value ARGS)

lint: $(READY) ## Check style, types and layers
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

format: $(READY) ## Sort imports and format the code
	$(BIN)/ruff check --select I --fix .
	$(BIN)/ruff format .

check-wheel: $(READY) ## Install from a wheel and from git, and train outside the checkout
	bash .ci/check-wheel

check-lowest: $(READY) ## Install the lowest declared versions, and train, export and sweep with them
	bash .ci/check-lowest
