# Sets up .venv on first use, and otherwise only forwards to the `harness` command.
#
#   VARIANT=   a name, several names, or one path      ON=    auto, emulator, gpu or remote
#   MODE=      test, benchmark, leaderboard, profile   VIA=   http or cli
#   DRY_RUN=1  say what would be sent                  WAIT=1 wait out a rate limit
#   ARGS=      any other flags

PYTHON ?= python3
BIN := .venv/bin
# As typed: Make would expand a `$` in a file's name.
override VARIANT := $(value VARIANT)
export VARIANT ON MODE VIA

switch = $(if $(filter-out 0 no false,$($1)),$2)
on = $${ON:+--on "$$ON"}
sending = $(call switch,DRY_RUN,--dry-run) $(call switch,WAIT,--wait)
# A path stays one argument even with spaces in it; anything else is a list of names.
run = @set -f; if [ -e "$$VARIANT" ]; then set -- "$$VARIANT"; else set -- $$VARIANT; fi; \
	$(BIN)/harness $@ "$$@" $1 $(ARGS)

.PHONY: help setup check bench tune submit inspect new list status report doctor test test-all lint

help:
	@sed -n '1,6s/^# \{0,1\}//p' Makefile
	@printf '\nTargets: check bench tune submit inspect new list status report doctor\n'
	@printf '         setup test test-all lint\n'

setup: .venv/ready

check bench tune: .venv/ready
	$(call run,$(on) $(sending))

submit: .venv/ready
	$(call run,$${MODE:+--mode "$$MODE"} $${VIA:+--via "$$VIA"} $(sending))

inspect new: .venv/ready
	$(call run)

list status report doctor: .venv/ready
	@$(BIN)/harness $@ $(ARGS)

test: .venv/ready-dev
	$(BIN)/pytest -q -n auto --maxprocesses 8 --dist loadfile $(ARGS)

test-all: .venv/ready-dev
	$(BIN)/pytest -q -n auto --maxprocesses 8 --dist loadfile -m "" $(ARGS)

lint: .venv/ready-dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

.venv/ready: pyproject.toml
	@$(PYTHON) scripts/make_venv.py >&2
	@touch $@

.venv/ready-dev: pyproject.toml
	@$(PYTHON) scripts/make_venv.py dev >&2
	@touch .venv/ready $@
