#include "serial.h"
#include "pins.h"
#include <avr/interrupt.h>
#include <avr/pgmspace.h>
#include <stddef.h>
#include <string.h>
#include <util/atomic.h>

#define BAUD_TOL 3
#include <util/setbaud.h>

#define RING_BUFFER_SIZE 128
#define MAX_FRAME_SIZE 32
#define HEADER_SIZE 3
#define CRC_SIZE 4
#define FRAMING_SIZE 3 // The two delimiters and the COBS overhead byte.

struct ring_buffer {
    volatile uint8_t bytes[RING_BUFFER_SIZE], write_count, read_count;
};

uint16_t serial_session_id;
static struct ring_buffer receive_buffer, transmit_buffer;

static const uint8_t PAYLOAD_SIZES[] = {
    [MSG_OPEN] = sizeof(struct session_config),
    [MSG_PING] = sizeof(struct ping),
    [MSG_PULSE] = sizeof(struct pulse),
    [MSG_CANCEL] = sizeof(struct pulse_id),
    [MSG_CLOSE] = 0,
};

#define CRC_BIT(value) ((value) >> 1 ^ ((value) & 1 ? 0xEDB88320UL : 0))
#define CRC_2_BITS(value) CRC_BIT(CRC_BIT(value))
#define CRC_1(byte) CRC_2_BITS(CRC_2_BITS(CRC_2_BITS(CRC_2_BITS((uint32_t)(byte)))))
#define CRC_4(byte) CRC_1(byte), CRC_1(byte + 1), CRC_1(byte + 2), CRC_1(byte + 3)
#define CRC_16(byte) CRC_4(byte), CRC_4(byte + 4), CRC_4(byte + 8), CRC_4(byte + 12)
#define CRC_64(byte) CRC_16(byte), CRC_16(byte + 16), CRC_16(byte + 32), CRC_16(byte + 48)
static const uint32_t CRC_TABLE[256] PROGMEM = {CRC_64(0), CRC_64(64), CRC_64(128), CRC_64(192)};

static uint32_t compute_crc32(const uint8_t *bytes, uint8_t size)
{
    uint32_t crc = ~0UL;
    while (size--)
        crc = crc >> 8 ^ pgm_read_dword(&CRC_TABLE[(uint8_t)crc ^ *bytes++]);
    return ~crc;
}

static inline uint8_t ring_get_size(const struct ring_buffer *ring)
{
    return ring->write_count - ring->read_count;
}

static inline void ring_push(struct ring_buffer *ring, uint8_t byte)
{
    ring->bytes[ring->write_count % RING_BUFFER_SIZE] = byte;
    ring->write_count++;
}

static inline uint8_t ring_pop(struct ring_buffer *ring)
{
    uint8_t byte = ring->bytes[ring->read_count % RING_BUFFER_SIZE];
    ring->read_count++;
    return byte;
}

ISR(UART_RECEIVE_vect)
{
    uint8_t byte = UDR0;
    if (ring_get_size(&receive_buffer) < RING_BUFFER_SIZE)
        ring_push(&receive_buffer, byte);
}

ISR(UART_DATA_EMPTY_vect)
{
    if (ring_get_size(&transmit_buffer))
        UDR0 = ring_pop(&transmit_buffer);
    else
        UCSR0B &= ~_BV(UDRIE0);
}

void serial_init(void)
{
    UCSR0A = USE_2X << U2X0;
    UCSR0C = _BV(UCSZ01) | _BV(UCSZ00);
    UBRR0 = UBRR_VALUE;
    UCSR0B = _BV(RXEN0) | _BV(TXEN0) | _BV(RXCIE0);
}

// Frames are under 254 bytes, so each COBS code byte replaces a zero and is the distance to the next code byte.
static const struct request *decode_request(uint8_t *frame, uint8_t size)
{
    if (size < 1 + HEADER_SIZE + CRC_SIZE || size > MAX_FRAME_SIZE)
        return NULL;
    for (uint8_t index = 0; index < size;) {
        uint8_t distance = frame[index];
        if (distance > size - index)
            return NULL;
        frame[index] = 0;
        index += distance;
    }
    const struct request *request = (const struct request *)(frame + 1);
    uint8_t body_size = size - 1 - CRC_SIZE;
    if (request->type < MSG_OPEN || request->type > MSG_CLOSE ||
        body_size != HEADER_SIZE + PAYLOAD_SIZES[request->type])
        return NULL;
    uint32_t crc = compute_crc32(frame + 1, body_size);
    return memcmp(&crc, frame + 1 + body_size, CRC_SIZE) || request->session != serial_session_id ? NULL : request;
}

const struct request *serial_receive(void)
{
    static uint8_t frame[MAX_FRAME_SIZE + 1], size;
    while (ring_get_size(&receive_buffer)) {
        uint8_t byte = ring_pop(&receive_buffer);
        if (!byte) {
            const struct request *request = decode_request(frame, size);
            size = 0;
            return request;
        }
        if (size < sizeof frame)
            frame[size++] = byte;
    }
    return NULL;
}

void serial_send(uint8_t type, const void *payload, uint8_t size)
{
    uint8_t frame[MAX_FRAME_SIZE], body_size = HEADER_SIZE + size, frame_size = 1 + body_size + CRC_SIZE;
    if (ring_get_size(&transmit_buffer) + body_size + CRC_SIZE + FRAMING_SIZE > RING_BUFFER_SIZE)
        return;
    frame[0] = 0;
    frame[1] = type;
    memcpy(frame + 2, &serial_session_id, sizeof serial_session_id);
    memcpy(frame + 1 + HEADER_SIZE, payload, size);
    uint32_t crc = compute_crc32(frame + 1, body_size);
    memcpy(frame + 1 + body_size, &crc, CRC_SIZE);
    for (uint8_t index = frame_size, next_zero_index = frame_size; index--;) {
        if (!frame[index]) {
            frame[index] = next_zero_index - index;
            next_zero_index = index;
        }
    }
    ring_push(&transmit_buffer, 0);
    for (uint8_t index = 0; index < frame_size; index++)
        ring_push(&transmit_buffer, frame[index]);
    ring_push(&transmit_buffer, 0);
    ATOMIC_BLOCK(ATOMIC_FORCEON) {
        UCSR0B |= _BV(UDRIE0);
    }
}

bool serial_has_space(void)
{
    return ring_get_size(&transmit_buffer) < RING_BUFFER_SIZE / 2;
}

bool serial_is_idle(void)
{
    return !ring_get_size(&receive_buffer);
}
