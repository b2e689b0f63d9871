// Runs the firmware in simavr, as a shared library. tests/actuation/emulator.py loads it with ctypes.
#include <math.h>
#include <simavr/avr_extint.h>
#include <simavr/avr_ioport.h>
#include <simavr/avr_uart.h>
#include <simavr/sim_avr.h>
#include <simavr/sim_hex.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

#define CPU_FREQUENCY_HZ 16000000
#define PORT_COUNT 12
#define TCCR1B_ADDRESS 0x81
#define INPUT_BUFFER_SIZE 65536

// Called when a port's output levels or pin directions change.
typedef void port_callback_t(char name, uint8_t levels, uint8_t directions, double time_s);

struct port {
    struct emulator *emulator;
    avr_ioport_t *io;
    uint8_t levels, directions;
};

struct emulator {
    avr_t *avr;
    port_callback_t *port_callback;
    struct port ports[PORT_COUNT];
    char encoder_port;
    int encoder_bit;
    double position, counts_per_cycle; // The position is that at start_cycle.
    avr_cycle_count_t start_cycle, end_cycle, timer_start_cycle;
    long encoder_count;
    bool is_uart_full, was_reset;
    uint8_t input_buffer[INPUT_BUFFER_SIZE], *output_buffer;
    size_t input_write_count, input_read_count, output_size, output_capacity;
    void (*core_reset)(avr_t *);
};

static void feed_uart(struct emulator *emulator)
{
    avr_irq_t *input = avr_io_getirq(emulator->avr, AVR_IOCTL_UART_GETIRQ('0'), UART_IRQ_INPUT);
    while (!emulator->is_uart_full && emulator->input_read_count < emulator->input_write_count)
        avr_raise_irq(input, emulator->input_buffer[emulator->input_read_count++ % INPUT_BUFFER_SIZE]);
}

static void on_xon(avr_irq_t *irq, uint32_t value, void *emulator)
{
    ((struct emulator *)emulator)->is_uart_full = false;
    feed_uart(emulator);
}

static void on_xoff(avr_irq_t *irq, uint32_t value, void *emulator)
{
    ((struct emulator *)emulator)->is_uart_full = value;
}

static void on_uart_output(avr_irq_t *irq, uint32_t value, void *param)
{
    struct emulator *emulator = param;
    if (emulator->output_size < emulator->output_capacity)
        emulator->output_buffer[emulator->output_size++] = value;
}

static void update_port(struct port *port, uint8_t levels, uint8_t directions)
{
    double time_s = (double)port->emulator->avr->cycle / CPU_FREQUENCY_HZ;
    if (levels != port->levels || directions != port->directions)
        port->emulator->port_callback(port->io->name, levels, directions, time_s);
    port->levels = levels;
    port->directions = directions;
}

static void on_port_levels(avr_irq_t *irq, uint32_t value, void *port)
{
    update_port(port, value, ((struct port *)port)->directions);
}

static void on_port_directions(avr_irq_t *irq, uint32_t value, void *port)
{
    update_port(port, ((struct port *)port)->levels, value);
}

static void on_timer_control(avr_irq_t *irq, uint32_t value, void *param)
{
    struct emulator *emulator = param;
    emulator->timer_start_cycle = emulator->avr->cycle;
}

static void on_reset(avr_t *avr)
{
    struct emulator *emulator = avr->custom.data;
    if (emulator->core_reset)
        emulator->core_reset(avr);
    emulator->was_reset = true;
}

// simavr's reset zeroes the registers and cancels the cycle timers without raising any notification.
static void restore_after_reset(struct emulator *emulator)
{
    for (struct port *port = emulator->ports; port < emulator->ports + PORT_COUNT; port++) {
        if (port->io) {
            update_port(port, 0, 0);
            emulator->avr->data[port->io->r_pin] = port->io->external.pull_value;
        }
    }
    // Otherwise simavr polls a low interrupt pin on every cycle, and runs 20 times slower.
    for (int interrupt = 0; interrupt < EXTINT_COUNT; interrupt++)
        avr_extint_set_strict_lvl_trig(emulator->avr, interrupt, 0);
    emulator->was_reset = emulator->is_uart_full = false;
    emulator->input_read_count = emulator->input_write_count;
}

void emulator_drive_pin(struct emulator *emulator, char name, int bit, bool level)
{
    avr_ioport_t *io = emulator->ports[name - 'A'].io;
    io->external.pull_mask |= 1 << bit;
    io->external.pull_value = (io->external.pull_value & ~(1 << bit)) | level << bit;
    avr_raise_irq(io->io.irq + bit, level);
}

static void drive_encoder_pins(struct emulator *emulator)
{
    emulator_drive_pin(emulator, emulator->encoder_port, emulator->encoder_bit, (emulator->encoder_count + 1) & 2);
    emulator_drive_pin(emulator, emulator->encoder_port, emulator->encoder_bit + 1, emulator->encoder_count & 2);
}

// Returns the cycle of the next encoder step, or 0 if there is none before end_cycle.
static avr_cycle_count_t get_next_step_cycle(struct emulator *emulator)
{
    long next_count = emulator->encoder_count + (emulator->counts_per_cycle > 0);
    double cycles = (next_count - emulator->position) / emulator->counts_per_cycle;
    if (!emulator->counts_per_cycle || emulator->start_cycle + cycles > emulator->end_cycle)
        return 0;
    return fmax(emulator->start_cycle + cycles, emulator->avr->cycle + 1);
}

static avr_cycle_count_t step_encoder(avr_t *avr, avr_cycle_count_t when, void *param)
{
    struct emulator *emulator = param;
    emulator->encoder_count += emulator->counts_per_cycle > 0 ? 1 : -1;
    drive_encoder_pins(emulator);
    return get_next_step_cycle(emulator);
}

// A timer at end_cycle stops simavr from skipping past it while the MCU sleeps.
static avr_cycle_count_t on_end_cycle(avr_t *avr, avr_cycle_count_t when, void *param)
{
    return avr->cycle + 1;
}

static void set_timers(struct emulator *emulator)
{
    avr_t *avr = emulator->avr;
    avr_cycle_count_t step_cycle = get_next_step_cycle(emulator);
    avr_cycle_count_t remaining_cycles = emulator->end_cycle > avr->cycle ? emulator->end_cycle - avr->cycle : 1;
    avr_cycle_timer_register(avr, remaining_cycles, on_end_cycle, emulator);
    avr_cycle_timer_cancel(avr, step_encoder, emulator);
    if (step_cycle)
        avr_cycle_timer_register(avr, step_cycle - avr->cycle, step_encoder, emulator);
}

static void skip_sleep(avr_t *avr, avr_cycle_count_t cycles) {}

struct emulator *emulator_open(const char *mcu, const char *hex_path, char encoder_port, int encoder_bit,
                               port_callback_t *port_callback)
{
    uint32_t size, load_address, no_flags = 0;
    uint8_t *code = read_ihex_file(hex_path, &size, &load_address);
    avr_t *avr = avr_make_mcu_by_name(mcu);
    if (!code || !avr)
        return NULL;
    struct emulator *emulator = calloc(1, sizeof *emulator);
    avr_init(avr);
    avr_loadcode(avr, code, size, load_address);
    free(code);
    avr->frequency = CPU_FREQUENCY_HZ;
    avr->sleep = skip_sleep;
    avr->custom.data = emulator;
    emulator->core_reset = avr->reset;
    avr->reset = on_reset;
    avr_regbit_set(avr, avr->reset_flags.porf);
    emulator->avr = avr;
    emulator->port_callback = port_callback;
    emulator->encoder_port = encoder_port;
    emulator->encoder_bit = encoder_bit;
    for (avr_io_t *io = avr->io_port; io; io = io->next) {
        if (strcmp(io->kind, "port"))
            continue;
        struct port *port = &emulator->ports[((avr_ioport_t *)io)->name - 'A'];
        *port = (struct port){emulator, (avr_ioport_t *)io};
        io->irq[IOPORT_IRQ_REG_PORT].flags &= ~IRQ_FLAG_FILTERED; // The filter's last value survives a reset.
        io->irq[IOPORT_IRQ_DIRECTION_ALL].flags &= ~IRQ_FLAG_FILTERED;
        avr_irq_register_notify(io->irq + IOPORT_IRQ_REG_PORT, on_port_levels, port);
        avr_irq_register_notify(io->irq + IOPORT_IRQ_DIRECTION_ALL, on_port_directions, port);
    }
    avr_irq_t *uart = avr_io_getirq(avr, AVR_IOCTL_UART_GETIRQ('0'), 0);
    avr_irq_register_notify(uart + UART_IRQ_OUTPUT, on_uart_output, emulator);
    avr_irq_register_notify(uart + UART_IRQ_OUT_XON, on_xon, emulator);
    avr_irq_register_notify(uart + UART_IRQ_OUT_XOFF, on_xoff, emulator);
    avr_irq_register_notify(avr_iomem_getirq(avr, TCCR1B_ADDRESS, NULL, AVR_IOMEM_IRQ_ALL), on_timer_control, emulator);
    avr_ioctl(avr, AVR_IOCTL_UART_SET_FLAGS('0'), &no_flags);
    restore_after_reset(emulator);
    drive_encoder_pins(emulator);
    return emulator;
}

void emulator_close(struct emulator *emulator)
{
    avr_terminate(emulator->avr);
    free(emulator);
}

bool emulator_write(struct emulator *emulator, const uint8_t *bytes, size_t size)
{
    if (emulator->input_write_count - emulator->input_read_count + size > INPUT_BUFFER_SIZE)
        return false;
    while (size--)
        emulator->input_buffer[emulator->input_write_count++ % INPUT_BUFFER_SIZE] = *bytes++;
    feed_uart(emulator);
    return true;
}

// Runs until until_s, moving the encoder to position. Returns the number of bytes sent, or -1 if the MCU crashed.
long emulator_run(struct emulator *emulator, double until_s, double position, uint8_t *output_buffer, size_t capacity)
{
    avr_t *avr = emulator->avr;
    avr_cycle_count_t end_cycle = until_s * CPU_FREQUENCY_HZ;
    if (end_cycle <= avr->cycle)
        return 0;
    emulator->start_cycle = emulator->end_cycle;
    emulator->end_cycle = end_cycle;
    emulator->counts_per_cycle = (position - emulator->position) / (end_cycle - emulator->start_cycle);
    emulator->output_buffer = output_buffer;
    emulator->output_size = 0;
    emulator->output_capacity = capacity;
    set_timers(emulator);
    while (avr->cycle < end_cycle) {
        int state = avr_run(avr);
        if (state == cpu_Crashed || state == cpu_Done)
            return -1;
        if (emulator->was_reset) {
            restore_after_reset(emulator);
            set_timers(emulator);
        }
    }
    emulator->position = position;
    return emulator->output_size;
}

long emulator_get_timer_cycles(struct emulator *emulator)
{
    return emulator->end_cycle - emulator->timer_start_cycle;
}

void emulator_reset(struct emulator *emulator)
{
    avr_reset(emulator->avr);
    avr_regbit_set(emulator->avr, emulator->avr->reset_flags.extrf);
    restore_after_reset(emulator);
}

// Simulates a runaway program: jumps to an infinite loop with interrupts disabled.
void emulator_simulate_hang(struct emulator *emulator)
{
    static const uint8_t CLI_AND_LOOP[] = {0xF8, 0x94, 0xFF, 0xCF};
    avr_t *avr = emulator->avr;
    avr->pc = avr->flashend - 15;
    avr->state = cpu_Running;
    memcpy(avr->flash + avr->pc, CLI_AND_LOOP, sizeof CLI_AND_LOOP);
}
