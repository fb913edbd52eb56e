# Train once, colour many ENVI scenes with that one model, and rebuild only what changed.
#
#   make -j4 SCENES=/data/flights TRAIN='/data/flights/a.hdr /data/flights/b.hdr' OUT=pictures
#
# With no variables, it runs on the sample. Make cannot handle names with spaces.

SOMRPM ?= somrpm
SCENES ?= ../sample_data
CONFIG ?= settings.yaml
OUT    ?= ../out/pipeline

HEADERS := $(sort $(wildcard $(SCENES)/*.hdr))
TRAIN   ?= $(firstword $(HEADERS))
MODEL   := $(OUT)/model.npz

$(if $(HEADERS),,$(error there is no .hdr file in $(SCENES)))

# A header with its pixels, whichever of the usual names those have.
with_pixels = $(1) $(wildcard $(foreach stem,$(basename $(1)),\
	$(stem) $(addprefix $(stem).,img dat raw bsq bil bip)))

# Make sees only times, so a file that changes with the list of training scenes stands for it.
TRAINED_ON := $(OUT)/trained-on.txt
$(shell mkdir -p $(OUT); echo $(TRAIN) | cmp -s - $(TRAINED_ON) || echo $(TRAIN) > $(TRAINED_ON))

.PHONY: all
all: $(HEADERS:$(SCENES)/%.hdr=$(OUT)/%/metrics.json)

$(MODEL): $(call with_pixels,$(TRAIN)) $(TRAINED_ON) $(CONFIG)
	$(SOMRPM) train $(TRAIN) -o $@ -c $(CONFIG)

# metrics.json is written last, so it is there only if the whole folder is.
# One thread each: -j says how many cores to use.
.SECONDEXPANSION:
$(OUT)/%/metrics.json: $$(call with_pixels,$(SCENES)/$$*.hdr) $(MODEL)
	$(SOMRPM) apply $(MODEL) $(SCENES)/$*.hdr -o $(@D) -c $(CONFIG) --threads 1
