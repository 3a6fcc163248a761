# Every target creates .venv on first use. See README.md for the variables.
PYTHON ?= python3
VENV   ?= .venv
BIN    := $(VENV)/bin

SYNTH  := data/synth
DATA   ?= $(SYNTH)
RECIPE ?= $(if $(filter stage5,$@),compcap-tiny,hsplan-tiny)
RUN    ?= runs/$(notdir $(patsubst %/,%,$(DATA)))-$(basename $(notdir $(RECIPE)))
ARGS   ?=

ifneq ($(filter-out 1,$(GPUS) $(CPUS) $(NODES)),)
$(error Training uses one device, so GPUS, CPUS and NODES cannot be set)
endif

STAGE_1 := pointer
STAGE_2 := captioner
STAGE_3 := joint
STAGE_4 := scst
STAGE_5 := completeness
STAGES  := stage1 stage2 stage3 stage4 stage5

.PHONY: demo install test $(STAGES)
.NOTPARALLEL:

demo: install
	$(BIN)/captionplan demo --out runs/demo --overwrite

$(STAGES): stage%: install $(if $(filter $(SYNTH),$(DATA)),$(SYNTH)/dataset.json)
	$(BIN)/captionplan train "$(RECIPE)" --data "$(DATA)" --run "$(RUN)" --through $(STAGE_$*) $(ARGS)

test: $(VENV)/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/pytest

install: $(VENV)/.installed

$(SYNTH)/dataset.json: | install
	$(BIN)/captionplan synth --out $(SYNTH) --overwrite

$(VENV)/.installed: setup.cfg constraints.txt
	test -x $(BIN)/pip || $(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --constraint constraints.txt --editable .
	touch $@

$(VENV)/.installed-dev: $(VENV)/.installed
	$(BIN)/pip install --quiet --constraint constraints.txt --editable ".[dev]"
	touch $@
