// Operator panel: the switch inputs and the "healthy" output.
#pragma once
#include <stdbool.h>
#include <stdint.h>

void panel_init(void);
// Call every millisecond. Returns true if the stop input has just tripped.
bool panel_poll(void);
// Returns a bit mask of STOPPED, AIR_LOW and BIN_FULL.
uint8_t panel_get_inputs(void);
// The output stays low while the stop is latched, regardless of is_healthy.
void panel_set_healthy(bool is_healthy);
