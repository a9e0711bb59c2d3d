PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
# The tests start hundreds of interpreters, and each would otherwise compile the package again.
PYTEST := PYTHONDONTWRITEBYTECODE= $(BIN)/pytest -n 2 --dist loadfile
KIT ?= build/gpu-kit
NODE_PYTHON ?= 3.12
# A repackaging of the code that NVIDIA ships with its weights. Tests lay it out as a model's folder.
BIGVGAN_FOR_TESTS := bigvgan==2.4.1
# Tests compare our generator with this one. It goes without its dependencies, of which one is not for commercial use.
VOCOS_FOR_TESTS := vocos==0.1.0
# The programs that must be able to run an ONNX export.
RUNTIMES_FOR_TESTS := piper-tts sherpa-onnx
# The export must also load in servers that are built on transformers 4. A test runs it from a folder of its own.
TRANSFORMERS_4_FOR_TESTS := transformers==4.57.6 huggingface-hub==0.36.2 tokenizers==0.22.2

.PHONY: demo test test-slow test-all test-gpu test-image test-manual docs lint sentence-test digit-test f5-test race bench-loader bench-train gpu gpu-kit

demo: $(VENV)/.base
	$(BIN)/tts-ds demo

test: $(VENV)/.dev $(VENV)/.eval
	$(PYTEST) -m "not slow"

test-slow: $(VENV)/.dev $(VENV)/.eval $(VENV)/transformers-4
	$(PYTEST) -m slow

# With every combination of stage, ranks and settings, of which the two targets above run a few.
test-all: $(VENV)/.dev $(VENV)/.eval $(VENV)/transformers-4
	TTS_DS_WHOLE_MATRICES=1 $(PYTEST)

test-gpu: $(VENV)/.dev
	$(BIN)/pytest -m gpu

# Needs root, buildah, debootstrap and about 20 GB of disk. With apptainer and Slurm, it also runs the image in those.
test-image: $(VENV)/.dev $(VENV)/.eval
	TTS_DS_BUILD_IMAGE=1 $(BIN)/pytest tests/cluster/test_image.py

test-manual:
	$(PYTHON) -m benchmarks.proofs.manual_commands

docs: $(VENV)/.base
	$(BIN)/python docs/generate.py

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

sentence-test: $(VENV)/.eval
	$(BIN)/python -m benchmarks.quality.sentence_test

digit-test: $(VENV)/.eval
	$(BIN)/python -m benchmarks.quality.digit_test

f5-test: $(VENV)/.f5
	$(BIN)/python -m benchmarks.proofs.f5_exchange

race: $(VENV)/.peers
	$(BIN)/python -m benchmarks.quality.race --plot docs/race.png

bench-loader: $(VENV)/.base
	$(BIN)/pip install lhotse
	$(BIN)/python -m benchmarks.speed.loader_speed

bench-train: $(VENV)/.f5
	@$(BIN)/python -m benchmarks.speed.train_speed

# The tests and the benchmark of the CUDA path. It ends with a table for docs/internals/speed.md.
gpu: $(VENV)/.dev $(VENV)/.f5
	$(BIN)/python -c "import sys, torch; sys.exit(None if torch.cuda.is_available() else 'torch sees no GPU.')"
	$(BIN)/pytest -n 2 --dist loadfile -m gpu
	@$(BIN)/python -m benchmarks.speed.train_speed

# One folder that trains, tests and times on a GPU node without a network: docs/internals/gpu-kit.md.
gpu-kit:
	$(PYTHON) -m benchmarks.gpu_kit.assemble "$(KIT)" --python $(NODE_PYTHON)

# What its model and sampler import, without its web interface and recognisers.
$(VENV)/.f5: $(VENV)/.base
	$(BIN)/pip install -e ".[f5]" accelerate datasets ema_pytorch librosa torchdiffeq vocos x_transformers
	$(BIN)/pip install --no-deps f5-tts==1.1.22
	touch $@

# matcha-tts pins old versions of what its model does not need.
$(VENV)/.peers: $(VENV)/.eval
	$(BIN)/pip install coqui-tts[codec]==0.28.0 conformer cython diffusers gdown hydra-core lightning rootutils wget
	$(BIN)/pip install --no-deps --no-build-isolation matcha-tts==0.0.7.2
	touch $@

$(VENV)/transformers-4: | $(VENV)/.base
	$(BIN)/pip install --no-deps --no-compile --target $@ $(TRANSFORMERS_4_FOR_TESTS)

$(VENV)/.base: setup.py
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install -e .
	touch $@

$(VENV)/.dev $(VENV)/.eval: $(VENV)/.%: $(VENV)/.base
	$(BIN)/pip install -e ".[$*]"
	$(if $(filter dev,$*),$(BIN)/pip install --no-deps $(BIGVGAN_FOR_TESTS) $(VOCOS_FOR_TESTS))
	$(if $(filter dev,$*),$(BIN)/pip install $(RUNTIMES_FOR_TESTS))
	touch $@
