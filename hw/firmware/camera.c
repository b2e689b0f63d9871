#include "camera.h"
#include "clock.h"
#include "edges.h"
#include "pins.h"
#include "serial.h"
#include <avr/interrupt.h>
#include <util/atomic.h>

#define TRIGGER_AND_STROBE_BITS (TRIGGER_BIT | STROBE_BIT)
#define MIN_STROBE_TICKS (50 * TICKS_PER_US)
#define MIN_IDLE_TICKS (1000 * TICKS_PER_US)

static uint32_t trigger_period_ticks, next_trigger_ticks;
static uint16_t strobe_width_ticks;
static struct timestamp latched_exposure;
static volatile bool has_new_exposure;

ISR(TIMER1_COMPB_vect)
{
    if (PANEL_PORT & TRIGGER_BIT) {
        PANEL_PORT &= ~TRIGGER_AND_STROBE_BITS;
        OCR1B = next_trigger_ticks;
    } else if (trigger_period_ticks && subtract_wrapped(clock_get_ticks(), next_trigger_ticks) >= 0) {
        PANEL_PORT |= TRIGGER_AND_STROBE_BITS;
        OCR1B = TCNT1 + strobe_width_ticks;
        latched_exposure = edges_get_timestamp();
        has_new_exposure = true;
        next_trigger_ticks += trigger_period_ticks;
    }
}

void camera_init(void)
{
    DIRECTION_REGISTER(PANEL_PORT) |= TRIGGER_AND_STROBE_BITS;
}

bool camera_is_timing_valid(uint32_t period_ticks, uint16_t strobe_ticks)
{
    return !period_ticks || (strobe_ticks >= MIN_STROBE_TICKS && period_ticks < MAX_TIME_DELTA &&
                             period_ticks >= (uint32_t)strobe_ticks + MIN_IDLE_TICKS);
}

void camera_set_timing(uint32_t period_ticks, uint16_t strobe_ticks)
{
    ATOMIC_BLOCK(ATOMIC_FORCEON) {
        PANEL_PORT &= ~TRIGGER_AND_STROBE_BITS;
        has_new_exposure = false;
        trigger_period_ticks = period_ticks;
        strobe_width_ticks = strobe_ticks;
        next_trigger_ticks = clock_get_ticks() + trigger_period_ticks;
        OCR1B = next_trigger_ticks;
    }
}

void camera_report_exposure(void)
{
    if (!has_new_exposure)
        return;
    struct timestamp exposure;
    ATOMIC_BLOCK(ATOMIC_FORCEON) {
        exposure = latched_exposure;
        has_new_exposure = false;
    }
    serial_send(MSG_EXPOSURE, &exposure, sizeof exposure);
}
