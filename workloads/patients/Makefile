# make OUT=dir   builds every program into dir and writes nothing here.
HERE := $(dir $(abspath $(lastword $(MAKEFILE_LIST))))
OUT ?= /tmp/whyslow-planted
RUSTC ?= rustc
CFLAGS = -O2 -g -fomit-frame-pointer -Wall -Wextra -pthread
CXXFLAGS = -std=c++17 $(CFLAGS)
RUSTFLAGS = --edition 2021 -C opt-level=2 -g -C force-frame-pointers=no

SOURCES := $(notdir $(wildcard $(HERE)*.c $(HERE)*.cpp $(HERE)*.rs))

.PHONY: all
all: $(addprefix $(OUT)/,$(basename $(SOURCES)))

$(OUT)/mesh_steps $(OUT)/shared_tally: CFLAGS += -fopenmp

$(OUT)/%: $(HERE)%.c $(HERE)patient.h | $(OUT)
	$(CC) $(CFLAGS) -o $@ $< -lm

$(OUT)/%: $(HERE)%.cpp $(HERE)patient.h | $(OUT)
	$(CXX) $(CXXFLAGS) -o $@ $<

$(OUT)/%: $(HERE)%.rs | $(OUT)
	MAKEFLAGS= $(RUSTC) $(RUSTFLAGS) -o $@ $<

$(OUT):
	mkdir -p $@
