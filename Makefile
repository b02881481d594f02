# Every target makes the environment that it needs, in .venv.
# Modules are compiled when they are first imported, not all at install, so Python must keep them.
unexport PYTHONDONTWRITEBYTECODE
PYTHON ?= python3
BIN := .venv/bin
PYTEST := $(BIN)/pytest --numprocesses=2 --dist=loadgroup --no-loadscope-reorder
LIBTPU := from importlib.metadata import requires; \
	print(next(r for r in requires("jax") if r.startswith("libtpu")).partition(";")[0])
# The tests that run a second time, on the newest JAX: one of each way in which it is used.
QUICK ?= tests/policy tests/ops -k "test_file or test_table or test_blend or cpu-ragged or test_mapped or shard_map \
	or Explicit-True or tpu_lowering or gradient or policys_choices or empty_axis or another_range"

.PHONY: demo test test-all test-installed test-slow lint ready-for-ci benchmark benchmark-search

demo: .venv/base.installed
	$(BIN)/python launch/search.py --dataset=demo --samples=12 --child-epochs=80 --workdir=runs/digits

test: .venv/test.installed
	$(PYTEST)

test-all: .venv/dev.installed .venv/libtpu
	$(PYTEST) -m "not slow"

test-installed:
	.ci/installed $(QUICK)

test-slow: .venv/dev.installed .venv/libtpu
	$(BIN)/pytest -m slow

lint: .venv/dev.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

# One step after another, even under --jobs, because they share an environment.
ready-for-ci:
	$(MAKE) --jobs=1 .venv/torch.installed .venv/libtpu lint

# IMAGES has small images, and PHOTOS large ones: each is whatever --dataset takes, in RGB.
# JPEGS is a folder of photos of any size, for the whole recipe.
PHOTOS ?= $(IMAGES)
JPEGS ?= $(PHOTOS)
LARGE = $(PHOTOS) --policy=imagenet
PEERS := --peers=.venv/peers/bin/python

benchmark: .venv/keras.installed .venv/peers/installed
	$(BIN)/python benchmarks/augment.py $(IMAGES) $(PEERS)
	$(BIN)/python benchmarks/augment.py $(LARGE) --image-size=224 --count=128 $(PEERS)
	$(BIN)/python benchmarks/augment.py $(LARGE) --image-size=448 --count=32 $(PEERS)
	$(BIN)/python benchmarks/operations.py $(IMAGES) --rounds=3
	$(BIN)/python benchmarks/operations.py $(PHOTOS) --image-size=224 --count=128
	$(BIN)/python benchmarks/recipe.py $(JPEGS) $(PEERS)
	$(BIN)/python benchmarks/recipe.py $(JPEGS) --cores=2 $(PEERS)
	$(BIN)/python benchmarks/recipe.py $(JPEGS) --cores=2 --jpeg $(PEERS)
	$(BIN)/python benchmarks/transforms.py $(JPEGS) $(PEERS)

# DATA is a folder with these .npz files. Each is followed by its best controls. It resumes.
SEARCHED := svhn_reduced.npz=random+s,random+m cifar10_reduced.npz=none+xs,none+xm \
	eurosat.npz=none+xyt,none+xytm fashion_mnist.npz=random,none+xm \
	malaria.npz=none+xyts,none+xytm neu_defects.npz=none+xyts,none+xytm

benchmark-search: .venv/base.installed
	$(BIN)/python benchmarks/searches.py $(addprefix $(DATA)/,$(SEARCHED))

.venv/peers/installed: benchmarks/peers.txt | $(BIN)/pip
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/pip install --quiet --no-compile --requirement=$<
	@touch $@

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "aajax needs Python 3.11 or later; try make PYTHON=python3.12")'
	$(PYTHON) -m venv .venv

# The TPU compiler, for x86 Linux. It is off the import path, so only tests that ask for it load it.
# Where pip cannot get it, those tests skip, and the next run tries again.
.venv/libtpu: .venv/dev.installed
	rm -rf $@ $@.draft
	$(BIN)/pip install --quiet --no-deps --target $@.draft "$$($(BIN)/python -c '$(LIBTPU)')" \
		&& mv $@.draft $@ \
		|| echo "WARNING: libtpu could not be installed, so nothing is compiled for a TPU." >&2

install_base := --editable .
install_keras := --editable ".[keras]"
install_test := --editable ".[test]"
install_dev := --editable ".[dev]"
# Only CI asks for PyTorch and the other libraries that tests compare with, which are large.
# Without them, those tests skip. Each torchvision release needs one release of torch.
# If pip pairs a CPU build of torch with a CUDA build of torchvision, a plain `import timm` fails.
# `import_reference` in tests/models/references.py imports these libraries there too.
install_torch := $(install_dev) torch==2.13.0 torchvision==0.28.0 "timm>=1.0.32" "transformers>=5.27" datasets \
	"albumentations>=2.0.8" "keras>=3.11" scikit-image

.venv/%.installed: pyproject.toml requirements.txt | $(BIN)/pip
	$(BIN)/pip install --quiet --no-compile $(install_$*)
	@touch $@
