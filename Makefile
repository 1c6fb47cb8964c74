PYTHON ?= python3
BIN := .venv/bin
RAY_TESTS := tests/sweeping/test_on_ray.py tests/sweeping/test_private_api.py

.PHONY: demo cuda test cluster-tests other-tests ray-tests cli-tests lint install backbone constraints

demo: install
	$(BIN)/gcm-ray sweep sweeps/quickstart.yaml > /dev/null
	$(BIN)/gcm-ray summarize

# Two parts at a time, the longest first, so that both cores have work until the end.
test: backbone
	$(MAKE) --jobs 2 cluster-tests other-tests ray-tests cli-tests lint

cluster-tests other-tests ray-tests cli-tests: export PYTHONPATH := $(CURDIR)/tests/startup

cluster-tests cli-tests: %-tests: install
	$(BIN)/pytest tests/$*

ray-tests: install
	$(BIN)/pytest $(RAY_TESTS)

other-tests: install
	nice $(BIN)/pytest $(addprefix --ignore=,tests/cluster tests/cli $(RAY_TESTS))

cuda: install
	$(BIN)/python -c 'import torch; assert torch.cuda.is_available(), "torch finds no GPU"'
	$(BIN)/pytest -s tests/training/test_cuda.py
	$(BIN)/python -m benchmarks.step
	$(BIN)/python -m benchmarks.gate

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# For the test of the manual's commands, which skips if the hub cannot be reached.
backbone: install
	-$(BIN)/hf download --quiet timm/resnet18.a1_in1k model.safetensors

# The versions that a cluster's nodes install: those that were tested here.
constraints: install
	$(BIN)/pip freeze --exclude-editable | grep == > .venv/tested.txt
	uv pip compile --quiet pyproject.toml --extra aws --extra mlflow --extra wandb \
		--constraint .venv/tested.txt --python-version 3.11 --python-platform x86_64-manylinux_2_28 \
		--no-annotate --custom-compile-command 'make constraints' > cluster/constraints.txt

install: .venv/.installed

.venv/.installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --editable '.[dev]'
	touch $@
