# Every target creates .venv on first use. See docs/reference-commands.md for the variables.
PYTHON ?= python3
VENV   ?= .venv
BIN    := $(VENV)/bin
# pip is told not to compile, so modules are compiled on first use. Unless that is kept, every start is 10 s slower.
unexport PYTHONDONTWRITEBYTECODE

SYNTH  := data/synth
DATA   ?= $(SYNTH)
# A bare model name stands for its recipe for data of that size.
RECIPE ?= $(if $(filter stage5,$@),compcap,hsplan)$(if $(filter $(SYNTH),$(DATA)),-tiny)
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

# Each real dataset's files, inside the folder SOURCE.
REAL := coco-small flickr8k
PAPERS := coco coco-siglip2 flickr30k
FILES_coco-small = --captions "$(SOURCE)/captions.json" --train "$(SOURCE)/train.txt" \
	--val "$(SOURCE)/val.txt" --test "$(SOURCE)/test.txt"
FILES_flickr8k = --captions "$(SOURCE)/Flickr8k.token.txt" --train "$(SOURCE)/Flickr_8k.trainImages.txt" \
	--val "$(SOURCE)/Flickr_8k.devImages.txt" --test "$(SOURCE)/Flickr_8k.testImages.txt"
METRICS_coco-small = --metrics bleu,rouge,cider,chair --objects "$(SOURCE)/objects.tsv"
, := ,
NEEDS_SOURCE = $(if $(SOURCE),,$(error Give the dataset's folder as SOURCE=DIR. See data/README.md))

.PRECIOUS: data/%-siglip2/features.h5 data/%-siglip2/dataset.json
.PHONY: $(PAPERS) $(REAL) ablation locator-shipped regions bench demo install report test test-slow wordplan-shipped $(STAGES)
.NOTPARALLEL:

demo: install
	$(BIN)/captionplan demo --out runs/demo --overwrite

$(STAGES): stage%: install $(if $(filter $(SYNTH),$(DATA)),$(SYNTH)/dataset.json)
	$(LAUNCHER) $(BIN)/captionplan train "$(RECIPE)" --data "$(DATA)" --run "$(RUN)" --through $(STAGE_$*) $(strip $(DEVICES) $(ARGS))

ablation: install $(if $(filter $(SYNTH),$(DATA)),$(SYNTH)/dataset.json)
	$(BIN)/captionplan study ablation --data "$(DATA)" --run "$(RUN)" --recipe "$(RECIPE)" $(strip $(DEVICES) $(ARGS))
	$(BIN)/captionplan report "$(RUN)/records" --out "$(RUN)/report"

$(PAPERS): install
	$(NEEDS_SOURCE)
	$(BIN)/captionplan reproduce $@ "$(SOURCE)" $(strip $(DEVICES) $(ARGS))

$(REAL): %: install data/%-siglip2/dataset.json
	$(NEEDS_SOURCE)
	$(if $(filter coco-small,$*),$(BIN)/captionplan study control --data data/$*-siglip2 --run runs/$*-siglip2 --metrics bleu$(,)meteor$(,)rouge$(,)cider$(,)chair$(,)match --objects "$(SOURCE)/objects.tsv" $(strip $(DEVICES) $(ARGS)))
	$(BIN)/captionplan study wordplan --size $* --data data/$*-siglip2 --run runs/$*-siglip2 $(strip $(METRICS_$*) $(DEVICES) $(ARGS))
	$(BIN)/captionplan report runs/$*-siglip2/records --out runs/$*-siglip2/report

data/%-siglip2/features.h5: | install
	$(NEEDS_SOURCE)
	$(BIN)/captionplan extract "$(SOURCE)/photos" --backbone siglip2 --out $@ $(if $(GPUS),--gpus $(GPUS))

data/%-siglip2/dataset.json: data/%-siglip2/features.h5
	$(NEEDS_SOURCE)
	$(BIN)/captionplan prepare $(FILES_$*) --features $< --out $(@D) --overwrite $(addprefix --text ,$(wildcard $(SOURCE)/text.txt)) $(PREPARE)

# SOURCE is coco-small's folder.
wordplan-shipped: install data/coco-small-siglip2/dataset.json
	$(BIN)/captionplan train $@ --data data/coco-small-siglip2 --run runs/$@ $(strip $(DEVICES) $(ARGS))

# SOURCE is Flickr8k's folder, and ENTITIES that of Flickr30k Entities.
ENTITIES ?= $(SOURCE)/entities.jsonl.gz
regions: install
	$(NEEDS_SOURCE)
	test -f data/flickr8k-regions/features.h5 || $(BIN)/captionplan extract "$(SOURCE)/photos" --backbone siglip2-regions --out data/flickr8k-regions/features.h5
	test -f data/flickr8k-regions/dataset.json || $(BIN)/captionplan prepare $(FILES_flickr8k) --features data/flickr8k-regions/features.h5 --boxes "$(ENTITIES)" --parser none --out data/flickr8k-regions
	$(BIN)/captionplan study regions --data data/flickr8k-regions --run runs/flickr8k-regions $(strip $(DEVICES) $(ARGS))
	$(BIN)/captionplan report runs/flickr8k-regions/records --out runs/flickr8k-regions/report

# SOURCE is coco-small's folder.
locator-shipped: install data/coco-small-siglip2/dataset.json
	test -f data/labelled-boxes.tsv || $(BIN)/python experiments/label_boxes.py data/coco-small-siglip2 "$(SOURCE)/photos" data/labelled-boxes.tsv
	$(BIN)/captionplan prepare $(FILES_coco-small) --features data/coco-small-siglip2/features.h5 --boxes "$(SOURCE)/boxes.tsv" --boxes data/labelled-boxes.tsv --parser none --out data/coco-small-boxes --overwrite
	$(BIN)/captionplan train $@ --data data/coco-small-boxes --run runs/$@ $(strip $(DEVICES) $(ARGS))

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
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 --dist loadfile -m "not slow"

test-slow: $(VENV)/.installed-dev
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 --dist loadfile -m slow

install: $(VENV)/.installed

$(SYNTH)/dataset.json: | install
	$(BIN)/captionplan synth --out $(SYNTH) --overwrite

$(VENV)/.installed: setup.cfg constraints.txt
	test -x $(BIN)/pip || $(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --no-compile --constraint constraints.txt --editable .
	touch $@

$(VENV)/.installed-dev: $(VENV)/.installed
	$(BIN)/pip install --quiet --no-compile --constraint constraints.txt --editable ".[dev]"
	touch $@
