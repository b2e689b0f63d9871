// Board-specific pin assignments and limits. ../README.md lists the pins by Arduino name.
#pragma once
#include <avr/io.h>

#if defined(__AVR_ATmega2560__)
#define CHANNEL_COUNT 32
#define SLOT_COUNT 128
#define VALVE_PORT(channel) ((channel) < 8 ? &PORTA : (channel) < 16 ? &PORTC : (channel) < 24 ? &PORTL : &PORTK)
// The bits of ports C and L are in descending order on the pin header.
#define VALVE_BIT(channel) ((channel) >= 8 && (channel) < 24 ? 7 - (channel) % 8 : (channel) % 8)
#define HEALTHY_PORT PORTB
#define HEALTHY_BIT _BV(6)
#define PANEL_PORT PORTF
#define ENCODER_PORT PORTE
#define ENCODER_SHIFT 4
#define ENCODER_SENSE EICRB
#define ENCODER_INTERRUPTS (_BV(INT4) | _BV(INT5))
#define ENCODER_A_vect INT4_vect
#define ENCODER_B_vect INT5_vect
#define UART_RECEIVE_vect USART0_RX_vect
#define UART_DATA_EMPTY_vect USART0_UDRE_vect

#elif defined(__AVR_ATmega328P__)
#define CHANNEL_COUNT 8
#define SLOT_COUNT 64
#define VALVE_PORT(channel) ((channel) < 4 ? &PORTD : &PORTB)
#define VALVE_BIT(channel) (((channel) + 4) % 8)
#define HEALTHY_PORT PORTB
#define HEALTHY_BIT _BV(4)
#define PANEL_PORT PORTC
#define ENCODER_PORT PORTD
#define ENCODER_SHIFT 2
#define ENCODER_SENSE EICRA
#define ENCODER_INTERRUPTS (_BV(INT0) | _BV(INT1))
#define ENCODER_A_vect INT0_vect
#define ENCODER_B_vect INT1_vect
#define UART_RECEIVE_vect USART_RX_vect
#define UART_DATA_EMPTY_vect USART_UDRE_vect

#else
#error "Only the ATmega2560 and the ATmega328P have a pin table."
#endif

// A0 to A5 on either board.
#define STOP_BIT _BV(0)
#define RESUME_BIT _BV(1)
#define AIR_BIT _BV(2)
#define BIN_BIT _BV(3)
#define TRIGGER_BIT _BV(4)
#define STROBE_BIT _BV(5)

// A port's PINx, DDRx and PORTx registers have consecutive addresses.
#define DIRECTION_REGISTER(port) (*(&(port) - 1))
#define INPUT_REGISTER(port) (*(&(port) - 2))
