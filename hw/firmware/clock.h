// Timer 1 is a 32-bit clock with 0.5 µs ticks. Timer 0 is a millisecond counter for the main loop.
#pragma once
#include <avr/io.h>
#include <stdint.h>

#define ALWAYS_INLINE static inline __attribute__((always_inline))

extern volatile uint16_t clock_overflow_count;
extern volatile uint8_t clock_ms;

void clock_init(void);

// Call with interrupts disabled.
ALWAYS_INLINE uint32_t clock_get_ticks(void)
{
    uint16_t low = TCNT1, high = clock_overflow_count;
    if ((TIFR1 & _BV(TOV1)) && low < 0x8000)
        high++; // The overflow interrupt is still pending.
    return (uint32_t)high << 16 | low;
}

// Returns value - reference, signed, for a 32-bit counter that wraps around.
ALWAYS_INLINE int32_t subtract_wrapped(uint32_t value, uint32_t reference)
{
    return (int32_t)(value - reference);
}
