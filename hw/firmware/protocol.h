// Message layouts (see ../protocol.md). The AVR is little-endian and adds no padding, so these match the wire format.
#pragma once
#include <stdint.h>

#define PROTOCOL_VERSION 1
#define TICKS_PER_US 2
#define MAX_TIME_DELTA (1L << 30) // Keeps any two queued edges comparable across a wraparound.

enum { MSG_OPEN = 0x01, MSG_PING, MSG_PULSE, MSG_CANCEL, MSG_CLOSE };
enum { MSG_IDENTITY = 0x81, MSG_STATUS, MSG_PONG, MSG_REPORT, MSG_EXPOSURE };
enum time_base { TICKS, COUNTS };
enum encoder_type { NO_ENCODER, SINGLE, QUADRATURE };
enum pulse_state { UNUSED, QUEUED, ON, FIRED, CANCELLED, LATE, FULL, INVALID, CUT, DROPPED };
enum { STOPPED = 1, AIR_LOW = 2, BIN_FULL = 4 };

struct session_config {
    uint16_t heartbeat_ms;
    uint32_t max_on_ticks;
    enum encoder_type encoder;
    uint32_t trigger_period_ticks;
    uint16_t strobe_ticks;
};

struct ping {
    uint16_t sequence_number;
    uint8_t is_healthy;
};

struct pulse_id { // Also the payload of MSG_CANCEL.
    uint8_t slot;
    uint16_t generation;
};

struct pulse {
    struct pulse_id id;
    uint8_t revision, channel;
    enum time_base time_base;
    uint32_t start_time, width_ticks;
};

struct identity {
    uint8_t version, channel_count, slot_count, reset_cause;
    uint16_t boot_id;
    uint32_t active_low;
};

struct timestamp { // Also the payload of MSG_EXPOSURE.
    uint32_t ticks, counts;
};

struct status {
    struct timestamp timestamp;
    uint8_t inputs;
};

struct pong {
    uint16_t sequence_number;
    uint32_t ticks;
};

struct report {
    struct pulse_id id;
    uint8_t revision;
    enum pulse_state state;
};

struct request {
    uint8_t type;
    uint16_t session;
    union {
        struct session_config open;
        struct ping ping;
        struct pulse pulse;
        struct pulse_id cancel;
    };
};
