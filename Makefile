# Works with the make 3.81 and bash 3.2 that macOS ships. scripts/setup installs what each target needs;
# scripts/run gives a command the virtual environment, the tools and the Docker engine.

.NOTPARALLEL:

PYTEST_ARGS ?= -n 4 --dist loadfile
TAG ?=
PLATFORM ?=

.PHONY: help demo test lint setup install images test-cluster test-browser test-engines test-litellm bench soak push clean

help: ## List the targets
	@sed -n 's/^\([a-z-]*\):.*## /\1:/p' Makefile | awk -F: '{ printf "  make %-13s %s\n", $$1, $$2 }'

demo: ## Run a delegation tree on the real harnesses, with a scripted model
	@scripts/setup demo
	@scripts/run sandboxd demo

test: setup lint ## Lint, type-check and test
	scripts/run pytest $(PYTEST_ARGS)

lint: ## Lint and type-check
	@scripts/setup lint
	scripts/run --no-engine ruff check
	scripts/run --no-engine ruff format --check
	scripts/run --no-engine mypy
	scripts/run --no-engine lint-imports
	scripts/run --no-engine helm lint --strict charts/sandboxd

setup: ## Install everything that the tests need
	@scripts/setup test

install: ## Create .venv, with .venv/bin/sandboxd
	@scripts/setup install

images: ## Build the default sandbox image
	@scripts/setup images

test-cluster: ## Test the Kubernetes runtime and the chart on a disposable cluster
	@scripts/setup cluster
	scripts/run pytest -m cluster $(CLUSTER_ARGS)

test-engines: ## Test the Docker runtime under gVisor and on Podman
	@scripts/setup engines
	scripts/run pytest -m engines

test-browser: setup ## Build the browser image, and have each harness take a screenshot in it
	scripts/run sandboxd images build browser
	scripts/run pytest -m browser

test-litellm: setup ## Test the gateway in front of a real LiteLLM proxy
	@scripts/test-packages litellm
	scripts/run pytest -m litellm

bench: setup ## Run the benchmarks
	scripts/run python -m benchmarks $(BENCH_ARGS)

soak: setup ## Run the soak test
	scripts/run python -m tests.soak $(SOAK_ARGS)

push: ## Publish the images to REGISTRY=..., and print the chart's values
	@scripts/push "$(REGISTRY)" "$(TAG)" "$(PLATFORM)"

clean: ## Stop the private Docker engine and the test cluster, and delete .venv
	@scripts/cluster down
	@scripts/other-engine down gvisor
	@scripts/other-engine down podman
	@scripts/engine stop
	rm -rf .venv
