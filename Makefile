# Each target sets up all that it needs: Debian packages (through sudo unless you are root) and .venv.

# The tests start hundreds of processes, which would each compile the libraries again.
unexport PYTHONDONTWRITEBYTECODE

PYTHON ?= python3
BIN := .venv/bin
PIP := $(BIN)/pip install --quiet --constraint deploy/constraints.txt
SUDO := $(if $(filter 0,$(shell id -u)),,sudo)
APT := $(SUDO) apt-get update -qq && $(SUDO) env DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends
TEST_PACKAGES := chromium chromium-driver espeak-ng git libasound2-plugins libportaudio2 mosquitto mosquitto-clients \
	openssl postgresql prometheus pulseaudio pulseaudio-utils systemd
# What ecologists run on their laptops.
PORTABLE := $(addprefix --package station.,replay centre training link fleet survey)

.PHONY: demo test model lint kernels setup packages

demo: .venv/.demo
	$(BIN)/station demo $(ARGS)

# Many tests wait for a broker or a browser, so two cores have room for three at once.
test: lint
	OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 $(BIN)/pytest --numprocesses 3 --dist loadfile $(ARGS)

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports
	$(MAKE) --no-print-directory --jobs 3 types-linux types-win32 kernels

# Whatever of ours macOS lacks, Windows lacks too. `make types-darwin` checks that.
types-%:
	$(BIN)/mypy --platform $* --cache-dir .mypy_cache/$* $(if $(filter linux,$*),,$(PORTABLE))

# Once, where each worker of the tests would otherwise compile them.
kernels:
	$(BIN)/python -c 'from station.detect import detector, model; detector.warm_up(model.Model.load())'

setup: packages .venv/.test .venv/axe

packages:
	@test "$$(dpkg-query --show --showformat='$${db:Status-Status}\n' $(TEST_PACKAGES) 2>&1 | sort -u)" = installed \
		|| { $(APT) $(TEST_PACKAGES); }

# The accessibility checks that the browser tests run.
.venv/axe: | $(BIN)/pip
	@command -v npm >/dev/null || { $(APT) npm; }
	npm install --silent --no-save --no-package-lock --prefix $@ axe-core@4.14.1

$(BIN)/pip:
	@$(PYTHON) -c 'import ensurepip' 2>/dev/null || { $(APT) python3-venv; }
	$(PYTHON) -m venv .venv

.venv/.demo: pyproject.toml deploy/constraints.txt | $(BIN)/pip
	$(PIP) --editable '.[centre]'
	touch $@

.venv/.test: pyproject.toml deploy/constraints.txt tests/requirements-networks.txt | $(BIN)/pip
	$(PIP) --no-compile --editable '.[train,centre,cluster,test]'
	$(PIP) --no-compile --no-deps --requirement tests/requirements-networks.txt
	touch $@

# Trains the default model from the recordings in DATA. Move build/model to models/default when its figures hold.
model: setup
	$(BIN)/station train $(DATA)/europe/recordings.csv $(DATA)/soundscapes/recordings.csv \
		--folds $(or $(FOLDS),abc) --start none --steps 9000 --batch 128 \
		--others $(DATA)/north-america/recordings.csv --other-folds ax --output build/model$(FOLDS)
