PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
PIP := $(BIN)/python -m pip install --quiet --disable-pip-version-check

# `make image`, `make push` and `make chart` give this name to the image. ENGINE may also be podman or buildah.
IMAGE ?= podshaper
ENGINE ?= docker
PLATFORMS ?= linux/amd64,linux/arm64
HELM ?= helm
# `make test-node` upgrades from this commit or tag.
UPGRADE_FROM ?= 3f8269b
DIST ?= dist
VERSION := $(shell sed -n 's/^appVersion: //p' manifests/chart/Chart.yaml)

IMAGE_PACKAGES := buildah mmdebstrap
NODE_PACKAGES := $(IMAGE_PACKAGES) default-jdk-headless e2fsprogs git qemu-system-x86 socat
apt_install = dpkg -s $(1) >/dev/null 2>&1 || { apt-get update -qq && apt-get install -y -qq --no-install-recommends $(1); }

.PHONY: help demo test test-jvm test-spark test-flink test-image test-node image push chart lint format fuzz bench lock clean

help: ## List these targets
	@sed -n 's/^\([a-z-]*\):.*## /\1\t/p' Makefile | expand -t 12

demo: $(VENV)/.runtime ## Shape a real Spark executor over HTTPS
	@$(BIN)/python -m testbed.demo

test: $(VENV)/.dev ## Run the tests, end-to-end ones on a real kube-apiserver
	$(BIN)/pytest -n 3 --dist loadfile -m "not (jvm or spark or flink or image or node)" $(ARGS)

test-jvm: $(VENV)/.dev ## Read and size real JVMs, and run them at those sizes (needs 8 GiB; fetches four JDKs)
	$(BIN)/pytest -n 2 --dist loadfile -m jvm $(ARGS)

test-spark: $(VENV)/.spark ## Run real spark-submit against it (needs Java 17 or 21; downloads 450 MB)
	$(BIN)/pytest -n 2 --dist worksteal -m spark $(ARGS)

test-flink: $(VENV)/.flink ## Run real Flink against it (needs 8 GiB; downloads 330 MB and a JDK)
	$(BIN)/pytest -n 2 --dist worksteal -m flink $(ARGS)

test-image: $(VENV)/.dev ## Build the Dockerfile and run the server from it (needs root and apt)
	$(call apt_install,$(IMAGE_PACKAGES))
	$(BIN)/pytest -m image $(ARGS)

test-node: $(VENV)/.spark $(VENV)/.flink ## Run the chart on a real kubelet in QEMU (needs root, apt and a quiet machine)
	$(call apt_install,$(NODE_PACKAGES))
	CI=true UPGRADE_FROM=$(UPGRADE_FROM) $(BIN)/pytest -m node --durations=0 $(ARGS)

image: ## Build the image for this machine, as IMAGE with this version for its tag
	$(ENGINE) build --tag $(IMAGE):$(VERSION) .

push: ## Build the image for all PLATFORMS, and push it (needs QEMU for those of other machines)
ifneq ($(filter podman buildah,$(notdir $(ENGINE))),)
	$(ENGINE) manifest rm $(IMAGE):$(VERSION)-all 2>/dev/null || true # A build adds to a list that is there.
	$(ENGINE) build --platform $(PLATFORMS) --manifest $(IMAGE):$(VERSION)-all .
	$(ENGINE) manifest push --all $(IMAGE):$(VERSION)-all docker://$(IMAGE):$(VERSION)
else
	$(ENGINE) buildx build --platform $(PLATFORMS) --tag $(IMAGE):$(VERSION) --push .
endif

chart: ## Package the chart into dist/, with IMAGE as its image (needs Helm)
	rm -rf $(DIST)/chart && mkdir -p $(DIST) && cp -R manifests/chart $(DIST)/chart
	sed 's|^  repository: .*|  repository: $(IMAGE)|' manifests/chart/values.yaml > $(DIST)/chart/values.yaml
	$(HELM) package $(DIST)/chart --destination $(DIST)

lint: $(VENV)/.dev ## Check style, types and layers
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

format: $(VENV)/.dev ## Format the code
	$(BIN)/ruff format .
	$(BIN)/ruff check --fix .

fuzz: $(VENV)/.fuzz ## Fuzz every parser for an hour; ARGS=-max_total_time=60 for a minute
	$(BIN)/python -m tests.fuzz -max_total_time=3600 $(ARGS)

bench: $(VENV)/.bench ## Measure speed (may need a C compiler, for the servers that it compares with)
	$(BIN)/python -m loadtest $(ARGS)

lock: $(VENV)/.runtime ## Pin the dependencies of pyproject.toml; ARGS=--upgrade moves the pins
	$(PIP) uv
	$(BIN)/uv pip compile $(LOCK) $(ARGS) pyproject.toml -o requirements.txt
	$(BIN)/uv pip compile $(LOCK) $(ARGS) pyproject.toml --extra dev -c requirements.txt -o requirements-dev.txt
LOCK := --quiet --universal --python-version 3.11 --no-header --no-annotate

clean: ## Remove the virtual environment and caches
	rm -rf $(VENV) dist loadtest/out .hypothesis .*_cache

$(VENV)/.runtime: pyproject.toml requirements.txt
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "podshaper needs Python 3.11 or later; try make PYTHON=python3.11")'
	$(PYTHON) -m venv $(VENV)
	$(PIP) -r requirements.txt
	$(PIP) --no-deps -e .
	@touch $@

$(VENV)/.dev: $(VENV)/.runtime requirements-dev.txt
	$(PIP) -r requirements-dev.txt
	@touch $@

$(VENV)/.spark: $(VENV)/.dev
	$(PIP) pyspark==4.3.0
	@touch $@

# Only Flink's jars and scripts are used, and none of its Python.
$(VENV)/.flink: $(VENV)/.dev
	$(PIP) --no-deps apache-flink==2.3.0 apache-flink-libraries==2.3.0
	@touch $@

$(VENV)/.fuzz: $(VENV)/.dev
	$(PIP) atheris==3.0.0
	@touch $@

# The floor runs on gunicorn's ASGI worker, at its best with its C parser.
$(VENV)/.bench: $(VENV)/.dev
	$(PIP) gunicorn-h1c==0.6.14
	@touch $@
