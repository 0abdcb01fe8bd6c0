# make extract DATA=... [PRESET=...] [WEIGHTS=...]; make match; make train [HEAD=...]; make report
# ARGS passes further options, as in: make match ARGS="--folds 5"
PYTHON ?= python$(shell cat .python-version)
HEAD ?= fusion
TORCH ?= torch==2.16.0
NVIDIA ?= $(shell command -v nvidia-smi)

BIN := .venv/bin
RUN := $(BIN)/python cli.py
PIP := $(BIN)/python -m pip
# PyPI's torch for Linux brings 3 GB of CUDA, and the one on PyTorch's own index does not. That index is not tried
# where there is a card, in CI, or where pip has been given an index, which may be the only one that is allowed.
WANTS_CPU_TORCH = test -z '$(NVIDIA)' && test '$(CI)' != true && ! $(PIP) config list | grep -Eq 'index-url|no-index'
CPU_TORCH = $(PIP) install --no-deps --retries 1 --timeout 10 --index-url https://download.pytorch.org/whl/cpu $(TORCH)
quoted = '$(subst ','\'',$(patsubst ~/%,$(HOME)/%,$(1)))'
option = $(if $(2),--$(1) $(call quoted,$(2)))
IN_CACHE := $(call option,cache,$(CACHE))
WITH_WEIGHTS := $(IN_CACHE) $(call option,weights,$(WEIGHTS))
EXTRACT := $(RUN) extract $(call quoted,$(DATA)) $(call option,preset,$(PRESET)) $(WITH_WEIGHTS)

.PHONY: help install demo test lint extract match train report all tables model bench
.NOTPARALLEL:

help: ## List these targets
	@sed -n 's/^\([a-z]*\):.*## /\1|/p' Makefile | awk -F'|' '{ printf "make %-8s %s\n", $$1, $$2 }'
	@echo "Variables: DATA, PRESET, HEAD, CACHE, WEIGHTS, OTHER, SEEDS, and ARGS for further options"

install: .venv/installed ## Create .venv, with all that the other targets need

.venv/installed: pyproject.toml
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	@$(PIP) show --quiet torch 2>/dev/null || { $(WANTS_CPU_TORCH) && $(CPU_TORCH); } || $(PIP) install $(TORCH)
	$(PIP) install --quiet --editable '.[dev]'
	@touch $@

demo: install ## Run the stages, the built-in model and a traffic study on synthetic vehicles
	@$(RUN) demo $(call option,preset,$(PRESET)) $(WITH_WEIGHTS) $(ARGS)

test: install ## Run the tests
	$(BIN)/python -m pytest $(ARGS)

lint: install ## Run ruff and mypy
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

extract: install ## Store the features of DATA, a data set's folder or a manifest
	$(if $(DATA),,$(error Name a data set: make extract DATA=FOLDER))
	@$(EXTRACT) $(ARGS)

match: install ## Draw pairs and match them
	@$(RUN) match $(WITH_WEIGHTS) $(ARGS)

train: install ## Train HEAD from the cache
	@$(RUN) train $(call option,head,$(HEAD)) $(WITH_WEIGHTS) $(ARGS)

report: install ## Print the accuracy table
	@$(RUN) report $(IN_CACHE) $(ARGS)

all: install ## Extract DATA if given, match (with ARGS), train every head that needs only the cache, and write report.html
	@$(if $(DATA),$(EXTRACT))
	@$(RUN) match $(WITH_WEIGHTS) $(ARGS)
	@$(RUN) train --head all $(IN_CACHE)
	@$(RUN) report $(IN_CACHE) --out report.html
	@echo "Wrote report.html" >&2

# Every step keeps its finished work, and `--seeds` trains no seed twice, so a second run goes on from the first.
SEEDS ?= 1
RIVALS := bot-full dcc transreid
TABLE_HEADS ?= ratio drnet drnet-lg32 drnet-sp-lg32 drnet-sp32 $(RIVALS)
CROSS_HEADS = $(if $(OTHER),$(filter-out ratio drnet-%,$(TABLE_HEADS)))
TABLES_CACHE := $(or $(CACHE),cache/tables)
OTHER_CACHE := $(TABLES_CACHE)/other
using = $(call option,cache,$(1)) $(call option,weights,$(WEIGHTS))
model_file = $(call quoted,$(1)/models/$(2).safetensors)
PAPER_REPORT = $(RUN) report --paper $(call option,cache,$(TABLES_CACHE)) $(if $(OTHER),$(call option,also,$(OTHER_CACHE)))

# The data set, and its cache.
define train_table_heads
$(RUN) extract $(call quoted,$(1)) $(call option,preset,$(PRESET)) $(call using,$(2))
$(RUN) match $(call using,$(2)) $(ARGS)
$(foreach head,$(TABLE_HEADS),$(RUN) train --head $(head) --seeds $(SEEDS) $(call using,$(2)) $(TRAIN_ARGS) \
	$(if $(filter $(head),$(RIVALS)),$(RIVAL_ARGS)) --out $(call model_file,$(2),$(head)) &&) true
endef

tables: install ## Write the DRnet paper's tables for DATA to tables.tex, with cross-set rows from OTHER if given
	$(if $(DATA),,$(error Name a data set: make tables DATA=FOLDER))
	@$(call train_table_heads,$(DATA),$(TABLES_CACHE))
	@$(if $(OTHER),$(call train_table_heads,$(OTHER),$(OTHER_CACHE)))
	@$(foreach head,$(CROSS_HEADS),$(RUN) score --model $(call model_file,$(OTHER_CACHE),$(head)) \
		--name "$$(basename $(call quoted,$(OTHER)))" $(call using,$(TABLES_CACHE)) &&) true
	@$(PAPER_REPORT)
	@$(PAPER_REPORT) --out tables.tex
	@echo "Wrote tables.tex" >&2

model: install ## Train the built-in model on DATA, the open set
	$(if $(DATA),,$(error Name the open set: make model DATA=FOLDER))
	@$(BIN)/python -m benchmarks.built_in_model $(call quoted,$(DATA)) $(WITH_WEIGHTS) $(ARGS)

bench: install ## Time every stage beside the stock way
	@$(BIN)/python -m benchmarks $(call option,data,$(DATA)) $(call option,weights,$(WEIGHTS)) $(ARGS)
