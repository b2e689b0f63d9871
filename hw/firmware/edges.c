// Pending edges are in two sorted lists, one per time base. Only the main loop modifies a list's links.
// The interrupt only advances a cursor, so the slow sorted insertion never delays an edge.
#include "edges.h"
#include "clock.h"
#include "pins.h"
#include <avr/interrupt.h>
#include <avr/pgmspace.h>
#include <stddef.h>
#include <util/atomic.h>

// Simultaneous edges are executed sequentially. Starting early centres such a burst on its scheduled time.
#define LEAD_TICKS (30 * TICKS_PER_US)
// The timer could pass a compare value nearer than this before the value is written.
#define MIN_COMPARE_TICKS (8 * TICKS_PER_US)
#define TRIGGER_DELAY_TICKS 4

struct edge_list {
    struct edge head;
    struct edge *volatile cursor; // The last executed edge, or the head.
};

struct valve valves[CHANNEL_COUNT];
static struct edge_list edge_lists[2];
static volatile uint32_t encoder_counts = -20000; // Starts just before the wraparound, like the clock.
static volatile uint8_t next_edge_count;    // Low byte only: a false match just runs the valve interrupt.
static uint8_t encoder_phase;
static int8_t encoder_steps[16];

// Indexed by the previous and the current levels of (B, A). A leads in the forward direction.
static const int8_t ENCODER_STEP_TABLES[3][16] PROGMEM = {
    [SINGLE] = {0, 1, 0, 1, 0, 0, 0, 0, 0, 1, 0, 1, 0, 0, 0, 0},
    [QUADRATURE] = {0, 1, -1, 0, -1, 0, 0, 1, 1, 0, 0, -1, 0, -1, 1, 0},
};

// Makes the valve interrupt run in TRIGGER_DELAY_TICKS. Call with interrupts disabled.
ALWAYS_INLINE void trigger_valve_interrupt(void)
{
    OCR1A = TCNT1 + TRIGGER_DELAY_TICKS;
}

ALWAYS_INLINE void execute_due_edges(enum time_base time_base, uint32_t due_time, uint32_t now_ticks)
{
    struct edge *last_executed = edge_lists[time_base].cursor, *edge;
    while ((edge = last_executed->next) && subtract_wrapped(due_time, edge->time) >= 0) {
        struct valve *valve = edge->valve;
        uint8_t old_count = valve->active_pulse_count, new_count = old_count + edge->pulse_count_delta;
        if (!old_count || !new_count)
            INPUT_REGISTER(*valve->port) = valve->bit; // Writing 1 to PINx toggles the pin.
        valve->active_pulse_count = new_count;
        edge->execution_marker = old_count + 1;
        if (time_base == COUNTS)
            edge->time = now_ticks;
        last_executed = edge;
        // Service other interrupts, so that a long burst loses no encoder count and no received byte.
        __asm__ volatile("sei\n nop\n nop\n cli" ::: "memory");
    }
    edge_lists[time_base].cursor = last_executed;
}

ISR(TIMER1_COMPA_vect)
{
    static bool is_running;
    if (is_running)
        return; // Re-entered during a burst. The outer loop rechecks both lists before it exits.
    is_running = true;
    for (;;) {
        uint32_t now_ticks = clock_get_ticks();
        execute_due_edges(TICKS, now_ticks + LEAD_TICKS + MIN_COMPARE_TICKS, now_ticks);
        execute_due_edges(COUNTS, encoder_counts, now_ticks);
        struct edge *next = edge_lists[COUNTS].cursor->next;
        if (next) {
            if (subtract_wrapped(next->time, encoder_counts) <= 0)
                continue;
            next_edge_count = next->time;
        }
        if (!(next = edge_lists[TICKS].cursor->next))
            break;
        OCR1A = next->time - LEAD_TICKS; // Also matches, harmlessly, in each earlier period of the 16-bit timer.
        if (subtract_wrapped(next->time, clock_get_ticks()) > LEAD_TICKS)
            break;
    }
    is_running = false;
}

ISR(ENCODER_A_vect)
{
    encoder_phase = (encoder_phase << 2 | (INPUT_REGISTER(ENCODER_PORT) >> ENCODER_SHIFT & 3)) & 15;
    uint32_t new_counts = encoder_counts + encoder_steps[encoder_phase];
    encoder_counts = new_counts;
    if ((uint8_t)new_counts == next_edge_count)
        trigger_valve_interrupt();
}

ISR(ENCODER_B_vect, ISR_ALIASOF(ENCODER_A_vect));

void edges_init(void)
{
    for (uint8_t channel = 0; channel < CHANNEL_COUNT; channel++)
        valves[channel] = (struct valve){.port = VALVE_PORT(channel), .bit = _BV(VALVE_BIT(channel))};
    edges_clear(); // Set the off level first: an output that starts low would fire an active-low driver.
    for (uint8_t channel = 0; channel < CHANNEL_COUNT; channel++)
        DIRECTION_REGISTER(*valves[channel].port) |= valves[channel].bit;
    ENCODER_SENSE = _BV(ISC00) | _BV(ISC10); // Both edges of both inputs.
    ENCODER_PORT |= 3 << ENCODER_SHIFT;
}

void edges_set_encoder_type(enum encoder_type type)
{
    EIMSK = 0;
    memcpy_P(encoder_steps, ENCODER_STEP_TABLES[type], sizeof encoder_steps);
    ATOMIC_BLOCK(ATOMIC_RESTORESTATE) {
        encoder_phase = INPUT_REGISTER(ENCODER_PORT) >> ENCODER_SHIFT & 3;
        EIMSK = type == NO_ENCODER ? 0 : ENCODER_INTERRUPTS;
    }
}

struct timestamp edges_get_timestamp(void)
{
    return (struct timestamp){clock_get_ticks(), encoder_counts};
}

bool edges_add(struct edge *edge, enum time_base time_base)
{
    struct edge_list *list = &edge_lists[time_base];
    uint32_t time = edge->time;
    edge->execution_marker = 0;
    for (;;) {
        struct edge *previous;
        ATOMIC_BLOCK(ATOMIC_FORCEON) {
            previous = list->cursor;
        }
        while (previous->next && subtract_wrapped(time, previous->next->time) >= 0)
            previous = previous->next;
        ATOMIC_BLOCK(ATOMIC_FORCEON) {
            if (edge->pulse_count_delta > 0 &&
                subtract_wrapped(time, time_base == COUNTS ? encoder_counts : clock_get_ticks()) <= 0)
                return false;
            if (!previous->next || !previous->next->execution_marker) { // Otherwise the cursor has passed it: retry.
                edge->next = previous->next;
                previous->next = edge;
                if (previous == list->cursor)
                    trigger_valve_interrupt();
                return true;
            }
        }
    }
}

bool edges_remove(struct edge *edge, enum time_base time_base)
{
    struct edge *previous = &edge_lists[time_base].head;
    while (previous->next != edge)
        previous = previous->next;
    ATOMIC_BLOCK(ATOMIC_FORCEON) {
        if (edge->execution_marker)
            return false;
        previous->next = edge->next;
        if (previous == edge_lists[time_base].cursor)
            trigger_valve_interrupt();
    }
    return true;
}

struct edge *edges_pop_executed(void)
{
    for (struct edge_list *list = edge_lists; list < edge_lists + 2; list++) {
        struct edge *edge = list->head.next;
        if (edge && edge->execution_marker) {
            ATOMIC_BLOCK(ATOMIC_FORCEON) {
                list->head.next = edge->next;
                if (list->cursor == edge)
                    list->cursor = &list->head;
            }
            return edge;
        }
    }
    return NULL;
}

bool edges_is_idle(void)
{
    return edge_lists[TICKS].cursor == &edge_lists[TICKS].head && edge_lists[COUNTS].cursor == &edge_lists[COUNTS].head;
}

void edges_clear(void)
{
    ATOMIC_BLOCK(ATOMIC_RESTORESTATE) {
        for (struct edge_list *list = edge_lists; list < edge_lists + 2; list++) {
            list->head.next = NULL;
            list->cursor = &list->head;
        }
    }
    uint32_t active_low = ACTIVE_LOW;
    for (struct valve *valve = valves; valve < valves + CHANNEL_COUNT; valve++, active_low >>= 1) {
        valve->active_pulse_count = 0;
        if (active_low & 1)
            *valve->port |= valve->bit;
        else
            *valve->port &= ~valve->bit;
    }
}
