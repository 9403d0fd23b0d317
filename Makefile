# Each target sets up what it needs in .venv. PYTHON must be 3.11 or later.
PYTHON ?= python3
BIN := .venv/bin
READY := .venv/ready

# The demo has a daemon of its own, so that it leaves nothing running and touches no real run.
DEMO := cd .demo && HILLCLIMB_SOCKET= HILLCLIMB_HOME=home ../$(BIN)/hillclimb

.PHONY: setup demo test test-agents test-compat test-languages test-model test-repositories test-system chaos lint bench clean

setup: $(READY)

$(READY): pyproject.toml constraints.txt scripts/setup.sh
	sh scripts/setup.sh $(PYTHON)
	touch $@

demo: $(READY)
	@mkdir -p .demo
	@($(DEMO) run heilbronn-convex-13 --parallel-agents 3 --budget 1m --follow); \
	status=$$?; ($(DEMO) daemon stop >/dev/null); exit $$status

test: $(READY)
	$(BIN)/pytest --numprocesses 4 --dist worksteal $(ARGS)

test-agents: $(READY)
	sh scripts/install_agents.sh
	$(BIN)/python scripts/loopback_only.py $(BIN)/pytest --numprocesses 3 --dist worksteal tests/installed/agents $(ARGS)

test-languages: $(READY)
	sh scripts/install_languages.sh
	$(BIN)/python scripts/loopback_only.py $(BIN)/pytest --numprocesses 2 tests/installed/languages $(ARGS)

test-repositories: $(READY)
	sh scripts/install_repositories.sh
	$(BIN)/python scripts/loopback_only.py $(BIN)/pytest --numprocesses 2 tests/installed/repositories $(ARGS)

test-model: $(READY)
	sh scripts/install_model.sh $(PYTHON)
	$(BIN)/python scripts/loopback_only.py $(BIN)/pytest --capture=no tests/installed/local_model $(ARGS)

test-compat: $(READY)
	sh scripts/install_hillclimb.sh
	$(BIN)/python scripts/loopback_only.py $(BIN)/pytest --numprocesses 2 tests/installed/compat $(ARGS)

test-system: $(READY)
	sh scripts/test_system.sh

# The soak mostly sleeps, so it runs beside the rest.
chaos: $(READY)
	sh scripts/install_agents.sh
	@seed=$(or $(SEED),$$(date +%s)); echo "To repeat these choices: make chaos SEED=$$seed"; \
	$(BIN)/python scripts/loopback_only.py $(BIN)/pytest --numprocesses 3 --dist worksteal --timeout 7200 tests/chaos \
	    --long --seed $$seed --hypothesis-profile long --hypothesis-seed $$seed $(ARGS)

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: $(READY)
	sh scripts/install_hillclimb.sh
	$(BIN)/python -m benchmarks.peers
	$(BIN)/python -m benchmarks.scale
	$(BIN)/python -m benchmarks.fairness
	$(BIN)/python -m benchmarks.problem_size
	$(BIN)/python -m benchmarks.strategy_cost
	$(BIN)/python -m benchmarks.sandbox
	$(BIN)/python -m benchmarks.repositories
	$(BIN)/python -m benchmarks.cluster
	$(BIN)/python -m benchmarks.compare
	$(BIN)/python -m benchmarks.verdicts
	$(BIN)/python -m benchmarks.search_simulation
	$(BIN)/python -m benchmarks.trade_offs
	$(BIN)/python benchmarks/watch_speed.py

clean:
	rm -rf .venv .tools .demo dist
