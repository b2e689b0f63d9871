// Pulse slots: each holds one pulse that the host requested, and its state.
#pragma once
#include "protocol.h"
#include <stdbool.h>

// Switches every valve off and clears every slot.
void pulses_reset(void);
void pulses_submit(const struct pulse *pulse, const struct session_config *session, bool is_stopped);
void pulses_cancel(struct pulse_id id);
// Switches every valve off and reports every active pulse as DROPPED.
void pulses_drop_all(void);
// Schedules the end of each started pulse and reports each ended one. Call at least every millisecond.
void pulses_process_edges(const struct session_config *session);
// Sends one queued report. Returns false if none is queued or the transmit buffer is too full.
bool pulses_send_report(void);
