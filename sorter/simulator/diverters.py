"""Simulated diverters. They act on valve pulses and ground-truth positions only, independently of the planner."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import batched, count

from sorter.settings.diverters import OutletSettings
from sorter.simulator.layout import GroundTruthFruit

PARTIAL_HIT = "knocked off"


def make_outlets(
    names: Sequence[str], lane_count: int, first_mm: float, spacing_mm: float, pulse_ms: float = 20
) -> dict[str, OutletSettings]:
    """Return equally spaced outlets with consecutive channels."""
    channels = batched(count(), lane_count)
    return {
        name: OutletSettings(distance_mm=distance_mm, channels=next(channels), delay_ms=12, pulse_ms=pulse_ms)
        for name, distance_mm in zip(names, count(first_mm, spacing_mm))
    }


def compute_destinations(
    layout: Sequence[GroundTruthFruit],
    outlets: Mapping[str, OutletSettings],
    pulses: Iterable[tuple[int, float, float]],
    get_travel_mm: Callable[[float], float],
) -> list[str | None]:
    """Return each fruit's outlet name, or None for the belt end. `pulses` are (channel, on_s, off_s).

    A fruit enters the outlet if its center is in the jet at any time during a pulse. If only an end is, the result
    is PARTIAL_HIT. A pulse within `recovery_ms` of the previous one on its channel has no effect.
    """
    valves = {
        channel: (name, lane) for name, outlet in outlets.items() for lane, channel in enumerate(outlet.channels, 1)
    }
    destinations: list[str | None] = [None] * len(layout)
    recovered_s: dict[int, float] = {}
    for channel, on_s, off_s in sorted(pulses, key=lambda pulse: pulse[1]):
        if channel not in valves or on_s < recovered_s.get(channel, on_s):  # A test pulse's channel may be unconnected.
            continue
        name, lane = valves[channel]
        outlet = outlets[name]
        recovered_s[channel] = off_s + outlet.recovery_ms / 1000
        delay_s = outlet.delay_ms / 1000
        first_mm, last_mm = sorted(get_travel_mm(edge_s + delay_s) - outlet.distance_mm for edge_s in (on_s, off_s))
        for i, fruit in enumerate(layout):
            if fruit.lane != lane or destinations[i]:
                continue
            # The path of the center relative to the jet during the pulse, extended by the jet width.
            start_mm = first_mm - fruit.belt_mm - outlet.width_mm / 2
            end_mm = last_mm - fruit.belt_mm + outlet.width_mm / 2
            if start_mm <= 0 <= end_mm:
                destinations[i] = name
            elif start_mm + fruit.extent_mm[0] <= 0 <= end_mm + fruit.extent_mm[1]:
                destinations[i] = PARTIAL_HIT
    return destinations
