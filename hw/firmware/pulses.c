#include "pulses.h"
#include "clock.h"
#include "edges.h"
#include "pins.h"
#include "serial.h"
#include <string.h>
#include <util/atomic.h>

struct slot {
    struct edge edge; // The start edge, then the end edge. The first member, so that an edge pointer casts to its slot.
    uint32_t width_ticks;
    uint16_t generation;
    uint8_t revision;
    enum pulse_state state;
    enum time_base time_base : 1;
    bool is_truncated : 1;
    bool is_report_queued : 1;
};

static struct slot slots[SLOT_COUNT];
// Reports are queued, because sending one takes long enough to delay the end of a short pulse.
static uint8_t report_queue[SLOT_COUNT], report_queue_head, queued_report_count;

static bool is_slot_active(const struct slot *slot)
{
    return slot->state == QUEUED || slot->state == ON;
}

static void queue_report(struct slot *slot, enum pulse_state state)
{
    slot->state = state;
    if (!slot->is_report_queued)
        report_queue[(report_queue_head + queued_report_count++) % SLOT_COUNT] = slot - slots;
    slot->is_report_queued = true;
}

// Returns the slot for id, reinitialized if the generation is new; NULL if id is stale or the slot is unavailable.
static struct slot *acquire_slot(struct pulse_id id)
{
    if (id.slot < SLOT_COUNT) {
        struct slot *slot = &slots[id.slot];
        int16_t generation_delta = id.generation - slot->generation;
        if (generation_delta <= 0)
            return generation_delta || slot->state == UNUSED ? NULL : slot;
        if (!is_slot_active(slot)) {
            slot->generation = id.generation;
            slot->revision = 0;
            slot->state = UNUSED;
            return slot;
        }
    }
    serial_send(MSG_REPORT, &(struct report){id, 0, FULL}, sizeof(struct report));
    return NULL;
}

// Removes the slot's start edge. Returns false if the pulse has started or finished.
static bool unschedule_pulse(struct slot *slot)
{
    return slot->state == UNUSED || (slot->state == QUEUED && edges_remove(&slot->edge, slot->time_base));
}

static enum pulse_state schedule_pulse(struct slot *slot, const struct pulse *pulse,
                                       const struct session_config *session, bool is_stopped)
{
    struct timestamp now;
    ATOMIC_BLOCK(ATOMIC_FORCEON) {
        now = edges_get_timestamp();
    }
    slot->revision = pulse->revision;
    if (pulse->channel >= CHANNEL_COUNT || pulse->time_base > (session->encoder ? COUNTS : TICKS) ||
        !pulse->width_ticks || pulse->width_ticks >= MAX_TIME_DELTA ||
        subtract_wrapped(pulse->start_time, pulse->time_base == COUNTS ? now.counts : now.ticks) >= MAX_TIME_DELTA)
        return INVALID;
    if (is_stopped)
        return DROPPED;
    slot->edge = (struct edge){.time = pulse->start_time, .valve = &valves[pulse->channel], .pulse_count_delta = 1};
    slot->width_ticks = pulse->width_ticks;
    slot->time_base = pulse->time_base;
    return edges_add(&slot->edge, pulse->time_base) ? QUEUED : LATE;
}

void pulses_submit(const struct pulse *pulse, const struct session_config *session, bool is_stopped)
{
    struct slot *slot = acquire_slot(pulse->id);
    if (!slot)
        return;
    bool is_new_revision = slot->state == UNUSED || (int8_t)(pulse->revision - slot->revision) > 0;
    queue_report(slot, is_new_revision && unschedule_pulse(slot) ? schedule_pulse(slot, pulse, session, is_stopped)
                                                                 : slot->state);
}

void pulses_cancel(struct pulse_id id)
{
    struct slot *slot = acquire_slot(id);
    if (slot)
        queue_report(slot, unschedule_pulse(slot) ? CANCELLED : slot->state);
}

void pulses_process_edges(const struct session_config *session)
{
    struct edge *edge;
    while ((edge = edges_pop_executed())) {
        struct slot *slot = (struct slot *)edge;
        if (slot->state == ON) {
            queue_report(slot, slot->is_truncated ? CUT : FIRED);
            continue;
        }
        if (edge->execution_marker == 1)
            edge->valve->on_since_ticks = edge->time;
        // Merged pulses share one max_on_ticks limit, measured from when the valve switched on.
        uint32_t limit_ticks = edge->valve->on_since_ticks + session->max_on_ticks;
        uint32_t end_ticks = edge->time + slot->width_ticks;
        slot->is_truncated = subtract_wrapped(end_ticks, limit_ticks) > 0;
        slot->state = ON;
        edge->time = slot->is_truncated ? limit_ticks : end_ticks;
        edge->pulse_count_delta = -1;
        edges_add(edge, TICKS);
    }
}

bool pulses_send_report(void)
{
    if (!queued_report_count || !serial_has_space())
        return false;
    uint8_t index = report_queue[report_queue_head++ % SLOT_COUNT];
    struct slot *slot = &slots[index];
    queued_report_count--;
    slot->is_report_queued = false;
    struct report message = {{index, slot->generation}, slot->revision, slot->state};
    serial_send(MSG_REPORT, &message, sizeof message);
    return true;
}

void pulses_drop_all(void)
{
    edges_clear();
    for (struct slot *slot = slots; slot < slots + SLOT_COUNT; slot++)
        if (is_slot_active(slot))
            queue_report(slot, DROPPED);
}

void pulses_reset(void)
{
    edges_clear();
    memset(slots, 0, sizeof slots);
    queued_report_count = 0;
}
