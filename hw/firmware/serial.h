// Serial framing: COBS with a zero delimiter at both ends, and a CRC-32.
#pragma once
#include "protocol.h"
#include <stdbool.h>

extern uint16_t serial_session_id; // Included in every frame, in both directions.

void serial_init(void);
// Returns the next valid request of this session, or NULL. The pointer is valid until the next call.
const struct request *serial_receive(void);
// Non-blocking: the message is dropped if the transmit buffer is full, and the host repeats its request.
void serial_send(uint8_t type, const void *payload, uint8_t size);
// Returns true if a message fits in the transmit buffer with space left for a status and a pong.
bool serial_has_space(void);
bool serial_is_idle(void);
