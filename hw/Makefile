# make                  every firmware, as build/*.hex
# make flash BOARD=mega PORT=/dev/ttyACM0
#
# BOARD is mega, uno, nano or nano-old. Add -active-low for valve drivers that switch on at 0 V.

BAUD ?= 250000
# The channels that the -active-low firmware inverts, one bit each.
ACTIVE_LOW ?= 0xFFFFFFFF
BUILD ?= build

MCU_mega := atmega2560
MCU_uno := atmega328p
MCU_nano := atmega328p
UPLOAD_mega := -c wiring -b 115200 -D
UPLOAD_uno := -c arduino -b 115200
UPLOAD_nano := -c arduino -b $(if $(findstring -old,$(BOARD)),57600,115200)

SOURCES := $(wildcard firmware/*.c)
AVR_CFLAGS := -std=gnu11 -O2 -flto -fshort-enums -Wall -Wextra -Werror -DF_CPU=16000000UL -DBAUD=$(BAUD)UL
get_board_type = $(firstword $(subst -, ,$1))

all: $(foreach board,mega uno,$(BUILD)/$(board).hex $(BUILD)/$(board)-active-low.hex)

$(BUILD)/%.hex: $(wildcard firmware/*) Makefile $(BUILD)/options
	avr-gcc $(AVR_CFLAGS) -mmcu=$(MCU_$(call get_board_type,$*)) -DACTIVE_LOW=$(if $(findstring active-low,$*),$(ACTIVE_LOW),0)UL \
		$(SOURCES) -o $(@:.hex=.elf)
	avr-objcopy -O ihex -j .text -j .data $(@:.hex=.elf) $@

# Rewritten when an option changes, so that firmware of the wrong polarity is never considered up to date.
$(BUILD)/options: FORCE
	@mkdir -p $(@D)
	@echo $(BAUD) $(ACTIVE_LOW) | cmp -s - $@ || echo $(BAUD) $(ACTIVE_LOW) > $@

BOARDS := $(foreach board,mega uno nano nano-old,$(board) $(board)-active-low)
flash: $(if $(filter $(BOARD),$(BOARDS)),$(BUILD)/$(BOARD).hex)
	$(if $<,,$(error Give BOARD as one of: $(BOARDS)))
	$(if $(findstring active-low,$(BOARD)),,$(if $(filter-out file,$(origin ACTIVE_LOW)), \
		$(error ACTIVE_LOW does nothing without BOARD=$(BOARD)-active-low)))
	$(if $(PORT),,$(error Give PORT, such as PORT=/dev/ttyACM0))
	avrdude -p $(MCU_$(call get_board_type,$(BOARD))) $(UPLOAD_$(call get_board_type,$(BOARD))) -P $(PORT) -U flash:w:$<:i

# For the tests. Needs libsimavr-dev.
emulator: $(BUILD)/emulator.so
$(BUILD)/emulator.so: emulator/emulator.c
	@mkdir -p $(@D)
	$(CC) -O2 -Wall -Werror -shared -fPIC $< -lsimavr -lm -o $@

clean:
	rm -rf $(BUILD)

.PHONY: all flash emulator clean FORCE
.DELETE_ON_ERROR:
