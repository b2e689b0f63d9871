// Camera trigger and strobe outputs. The clock and the encoder count are latched at each exposure.
#pragma once
#include "protocol.h"
#include <stdbool.h>

void camera_init(void);
bool camera_is_timing_valid(uint32_t period_ticks, uint16_t strobe_ticks);
// Starts the trigger, or stops it if period_ticks is 0.
void camera_set_timing(uint32_t period_ticks, uint16_t strobe_ticks);
// Sends MSG_EXPOSURE if an exposure was latched since the last call.
void camera_report_exposure(void);
