#include "clock.h"
#include <avr/interrupt.h>

// Starts 4 s before the wraparound, so that a wraparound bug appears immediately and not after 36 minutes.
volatile uint16_t clock_overflow_count = -122;
volatile uint8_t clock_ms;

void clock_init(void)
{
    TCCR1A = 0;
    TCCR1B = _BV(CS11);
    TIMSK1 = _BV(TOIE1) | _BV(OCIE1A) | _BV(OCIE1B); // Compare A: valves. Compare B: camera.
    TCCR0A = _BV(WGM01);
    TCCR0B = _BV(CS01) | _BV(CS00);
    OCR0A = F_CPU / 64 / 1000 - 1;
    TIMSK0 = _BV(OCIE0A);
}

ISR(TIMER1_OVF_vect)
{
    clock_overflow_count++;
}

ISR(TIMER0_COMPA_vect)
{
    clock_ms++;
}
