// Every switch closes to ground. All but the resume button are normally closed, so a broken wire is an alarm.
#include "panel.h"
#include "pins.h"
#include "protocol.h"
#include <avr/eeprom.h>

#define STOP_DEBOUNCE_MS 2 // Long enough to reject a voltage spike from a valve.
#define DEBOUNCE_MS 20
#define SWITCH_COUNT 4 // The port's lowest bits.
// The stop is stored in EEPROM, because opening the serial port resets an Arduino. Erased memory means "not stopped".
#define STOPPED_ADDRESS ((uint8_t *)2)
#define STOPPED_MAGIC 0x5A

static bool is_stopped;
static uint8_t open_switches; // Debounced levels.

void panel_init(void)
{
    PANEL_PORT |= STOP_BIT | RESUME_BIT | AIR_BIT | BIN_BIT;
    DIRECTION_REGISTER(HEALTHY_PORT) |= HEALTHY_BIT;
    is_stopped = eeprom_read_byte(STOPPED_ADDRESS) == STOPPED_MAGIC;
}

// Each switch has its own counter, so that one that keeps bouncing does not mask the others.
static void debounce_switches(uint8_t levels)
{
    static uint8_t changed_ms[SWITCH_COUNT];
    for (uint8_t index = 0, bit = 1; index < SWITCH_COUNT; index++, bit <<= 1) {
        changed_ms[index] = (levels ^ open_switches) & bit ? changed_ms[index] + 1 : 0;
        if (changed_ms[index] == DEBOUNCE_MS) {
            changed_ms[index] = 0;
            open_switches ^= bit;
        }
    }
}

bool panel_poll(void)
{
    static uint8_t stop_open_ms;
    uint8_t levels = INPUT_REGISTER(PANEL_PORT);
    bool was_stopped = is_stopped;
    bool was_released = open_switches & RESUME_BIT; // Resuming needs a new press, not a jammed or held button.

    debounce_switches(levels);
    if (was_released && !(open_switches & (STOP_BIT | RESUME_BIT)))
        is_stopped = false;
    stop_open_ms = levels & STOP_BIT ? stop_open_ms + (stop_open_ms < STOP_DEBOUNCE_MS) : 0;
    if (stop_open_ms == STOP_DEBOUNCE_MS) {
        is_stopped = true;
        panel_set_healthy(false);
    }
    if (eeprom_is_ready())
        eeprom_update_byte(STOPPED_ADDRESS, is_stopped ? STOPPED_MAGIC : 0xFF);
    return is_stopped && !was_stopped;
}

uint8_t panel_get_inputs(void)
{
    return (is_stopped ? STOPPED : 0) | (open_switches & AIR_BIT ? AIR_LOW : 0) |
           (open_switches & BIN_BIT ? BIN_FULL : 0);
}

void panel_set_healthy(bool is_healthy)
{
    // Each branch is one atomic instruction, because the Uno also has valves on this port.
    if (is_healthy && !is_stopped)
        HEALTHY_PORT |= HEALTHY_BIT;
    else
        HEALTHY_PORT &= ~HEALTHY_BIT;
}
