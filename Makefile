BIN := .venv/bin
GUEST := src/swarmlet/sandbox/guest
BROWSER := src/swarmlet/surfaces/dashboard/browser
BUNDLED_FILES := $(shell find $(GUEST) $(BROWSER) -type f -not -path '*/node_modules/*')
SCRIPTS := src/swarmlet/scripts/builtin/sources src/swarmlet/surfaces/demo/triage.ts src/swarmlet/surfaces/demo/scripts \
	$(wildcard src/swarmlet/surfaces/cli/example_extensions/*/hooks.ts)

.PHONY: install demo bench wheel test test-fast test-install lint docs interface signatures lock FORCE

install: .venv/.project

# The script runs every time, and rewrites pyvenv.cfg only when it has to create the environment.
.venv/pyvenv.cfg: FORCE
	@tools/create-venv

.venv/.dependencies: .venv/pyvenv.cfg requirements.lock
	$(BIN)/pip install --quiet --require-hashes --only-binary :all: --no-deps -r requirements.lock
	touch $@

# The editable install runs the build hook, which bundles the guest and the dashboard's scripts.
.venv/.project: .venv/.dependencies pyproject.toml hatch_build.py $(BUNDLED_FILES)
	$(BIN)/pip install --quiet --no-deps --no-build-isolation --editable .
	touch $@

demo: install
	@$(BIN)/swarmlet demo

# PARTS="cold soak" chooses among the parts.
bench: install
	@$(BIN)/python -m benchmarks $(PARTS)

wheel: install
	$(BIN)/python -m build --no-isolation --outdir dist . >/dev/null

test: install
	$(BIN)/pytest --numprocesses 3 --dist loadfile --no-loadscope-reorder $(PYTEST_OPTIONS)

test-fast: install
	TEST_DATABASE=sqlite $(BIN)/pytest --numprocesses 2 --dist loadfile --no-loadscope-reorder \
		-m "not (browser or fault_injection or postgresql or slow)"

test-install: install
	.ci/installs

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	cd $(GUEST) && $(abspath $(BIN))/deno lint && $(abspath $(BIN))/deno fmt --check && $(abspath $(BIN))/deno task check
	cd $(BROWSER) && $(abspath $(BIN))/deno lint && $(abspath $(BIN))/deno fmt --check && $(abspath $(BIN))/deno task check
	$(BIN)/deno lint --config $(GUEST)/deno.json $(SCRIPTS)
	$(BIN)/deno fmt --check --config $(GUEST)/deno.json $(SCRIPTS)

# Rewrites the generated operation reference, and the route table and types of the Python client.
docs: install
	$(BIN)/python -m swarmlet.surfaces.reference > docs/operations.md
	$(BIN)/python -m swarmlet.surfaces.reference.configuration > docs/configuration.md
	$(BIN)/python -m swarmlet.surfaces.reference.client_codegen

# Adds the current public names to the snapshot. Run it for each release.
interface: install
	$(BIN)/python -m tests.public_interface

# Rewrites the shipped scripts' signatures and argument schemas.
signatures: install
	$(BIN)/python -m tests.scripts.builtin.signatures

# The lock holds versions and hashes, and no URLs. LOCK_OPTIONS=--upgrade takes the latest releases.
lock: .venv/.dependencies
	$(BIN)/uv pip compile pyproject.toml --group dev --universal --python-version $$(cat .python-version) $(LOCK_OPTIONS) \
		--generate-hashes --no-header --no-annotate --quiet --output-file requirements.lock
