# Every target creates .venv on first use. See README.md for the variables.
PYTHON ?= python3
VENV   ?= .venv
BIN    := $(VENV)/bin

SYNTH  := data/synth
DATA   ?= $(SYNTH)
RECIPE ?= $(if $(filter stage5,$@),compcap-tiny,hsplan-tiny)
RUN    ?= runs/$(notdir $(patsubst %/,%,$(DATA)))-$(basename $(notdir $(RECIPE)))
ARGS   ?=

RECORDS ?= experiments/results

DEVICES := $(strip $(if $(GPUS),--gpus $(GPUS)) $(if $(CPUS),--cpus $(CPUS)) $(if $(NODES),--nodes $(NODES)))

STAGE_1 := pointer
STAGE_2 := captioner
STAGE_3 := joint
STAGE_4 := scst
STAGE_5 := completeness
STAGES  := stage1 stage2 stage3 stage4 stage5

.PHONY: ablation bench demo install report test $(STAGES)
.NOTPARALLEL:

demo: install
	$(BIN)/captionplan demo --out runs/demo --overwrite

$(STAGES): stage%: install $(if $(filter $(SYNTH),$(DATA)),$(SYNTH)/dataset.json)
	$(LAUNCHER) $(BIN)/captionplan train "$(RECIPE)" --data "$(DATA)" --run "$(RUN)" --through $(STAGE_$*) $(strip $(DEVICES) $(ARGS))

ablation: install $(if $(filter $(SYNTH),$(DATA)),$(SYNTH)/dataset.json)
	$(BIN)/captionplan study ablation --data "$(DATA)" --run "$(RUN)" --recipe "$(RECIPE)" $(strip $(DEVICES) $(ARGS))
	$(BIN)/captionplan report "$(RUN)/records" --out "$(RUN)/report"

report: install
	$(BIN)/captionplan report $(RECORDS) --out runs/report $(ARGS)

bench: install
	$(BIN)/python benchmarks/speed.py $(ARGS)
	$(if $(ARGS),,$(BIN)/python benchmarks/scoring.py)

test: $(VENV)/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 --dist loadfile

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
