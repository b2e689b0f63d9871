// Valve outputs and the encoder input. Interrupts switch a valve at a clock time or at an encoder count.
#pragma once
#include "protocol.h"
#include <stdbool.h>

struct valve {
    volatile uint8_t *port;
    uint8_t bit;
    uint8_t active_pulse_count; // Pulses that currently keep the valve on; overlapping pulses merge.
    uint32_t on_since_ticks;
};

struct edge {
    uint32_t time; // In ticks or encoder counts while pending; in ticks once executed.
    struct valve *valve;
    int8_t pulse_count_delta;            // +1 starts a pulse, -1 ends one.
    volatile uint8_t execution_marker; // 0 while pending; then 1 + the valve's previous active_pulse_count.
    struct edge *next;
};

extern struct valve valves[];

void edges_init(void);
void edges_set_encoder_type(enum encoder_type type);
// Call with interrupts disabled.
struct timestamp edges_get_timestamp(void);
// Returns false for a start edge whose time has passed. An overdue end edge is executed immediately.
bool edges_add(struct edge *edge, enum time_base time_base);
// Returns false if the edge has already been executed.
bool edges_remove(struct edge *edge, enum time_base time_base);
// Unlinks and returns the next executed edge, or returns NULL.
struct edge *edges_pop_executed(void);
bool edges_is_idle(void);
// Switches every valve off and discards every edge.
void edges_clear(void);
