// Diverter board firmware: the host session and the main loop.
#include "camera.h"
#include "clock.h"
#include "edges.h"
#include "panel.h"
#include "pins.h"
#include "pulses.h"
#include "serial.h"
#include <avr/eeprom.h>
#include <avr/interrupt.h>
#include <avr/sleep.h>
#include <avr/wdt.h>
#include <util/atomic.h>

#define IDENTITY_INTERVAL_MS 100
#define STATUS_INTERVAL_MS 10
#define BOOT_ID_ADDRESS ((uint16_t *)0)

static struct identity identity = {
    .version = PROTOCOL_VERSION,
    .channel_count = CHANNEL_COUNT,
    .slot_count = SLOT_COUNT,
    .active_low = ACTIVE_LOW & (0xFFFFFFFFUL >> (32 - CHANNEL_COUNT)),
};
static struct session_config session;
static bool is_session_open;
static uint16_t ms_since_ping;
static uint8_t ms_until_message;

static void open_session(const struct session_config *config)
{
    if (config->encoder > QUADRATURE || config->max_on_ticks >= MAX_TIME_DELTA ||
        !camera_is_timing_valid(config->trigger_period_ticks, config->strobe_ticks))
        return;
    session = *config;
    is_session_open = true;
    ms_since_ping = ms_until_message = 0;
    edges_set_encoder_type(session.encoder);
    camera_set_timing(session.trigger_period_ticks, session.strobe_ticks);
}

static void close_session(void)
{
    pulses_reset();
    panel_set_healthy(false);
    camera_set_timing(0, 0);
    edges_set_encoder_type(NO_ENCODER);
    is_session_open = false;
    ms_until_message = 0;
    serial_session_id++; // Invalidates every frame of the closed session.
}

static struct timestamp read_timestamp(void)
{
    struct timestamp timestamp;
    ATOMIC_BLOCK(ATOMIC_FORCEON) {
        timestamp = edges_get_timestamp();
    }
    return timestamp;
}

static void handle_request(const struct request *request)
{
    if (!is_session_open) {
        if (request->type == MSG_OPEN)
            open_session(&request->open);
        return;
    }
    switch (request->type) {
    case MSG_PING:
        serial_send(MSG_PONG, &(struct pong){request->ping.sequence_number, read_timestamp().ticks},
                    sizeof(struct pong));
        panel_set_healthy(request->ping.is_healthy);
        ms_since_ping = 0;
        break;
    case MSG_PULSE:
        pulses_submit(&request->pulse, &session, panel_get_inputs() & STOPPED);
        break;
    case MSG_CANCEL:
        pulses_cancel(request->cancel);
        break;
    case MSG_CLOSE:
        close_session();
        break;
    }
}

static void handle_millisecond_tick(void)
{
    wdt_reset(); // Reset only here, so that the watchdog expires if either the main loop or the interrupts stop.
    if (panel_poll())
        pulses_drop_all();
    if (is_session_open && ms_since_ping++ >= session.heartbeat_ms)
        close_session();
    camera_report_exposure();
    if (ms_until_message--)
        return;
    if (is_session_open)
        serial_send(MSG_STATUS, &(struct status){read_timestamp(), panel_get_inputs()}, sizeof(struct status));
    else
        serial_send(MSG_IDENTITY, &identity, sizeof identity);
    ms_until_message = (is_session_open ? STATUS_INTERVAL_MS : IDENTITY_INTERVAL_MS) - 1;
}

int main(void)
{
    identity.reset_cause = MCUSR & (_BV(PORF) | _BV(EXTRF) | _BV(BORF) | _BV(WDRF));
    MCUSR = 0;
    wdt_enable(WDTO_30MS);
    edges_init();
    panel_init();
    camera_init();
    identity.boot_id = eeprom_read_word(BOOT_ID_ADDRESS) + 1;
    eeprom_update_word(BOOT_ID_ADDRESS, identity.boot_id);
    serial_session_id = identity.boot_id << 8;
    serial_init();
    clock_init();
    sleep_enable();
    sei();

    for (uint8_t handled_ms = 0;;) {
        // Run at most one slow task between calls to this function, or a short pulse would end late.
        pulses_process_edges(&session);
        const struct request *request;
        if (handled_ms != clock_ms) {
            handled_ms++;
            handle_millisecond_tick();
        } else if ((request = serial_receive())) {
            handle_request(request);
        } else if (!pulses_send_report()) {
            cli();
            bool is_idle = edges_is_idle() && serial_is_idle() && handled_ms == clock_ms;
            if (is_idle)
                __asm__ volatile("sei\n sleep" ::: "memory"); // No interrupt can run between the two.
            sei();
        }
    }
}
