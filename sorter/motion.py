"""The belt's motion, and the commands that are timed by it."""

import math
from dataclasses import dataclass


@dataclass(frozen=True)
class BeltMotion:
    """The belt's state at `host_s`. Predictions assume constant acceleration, and that a slowing belt stops."""

    host_s: float
    travel_mm: float
    """The odometer. It decreases while the belt runs backwards."""
    speed_mm_s: float
    is_measured: bool = True
    """False while nothing in the image shows the belt's movement."""
    acceleration_mm_s2: float = 0.0
    top_speed_mm_s: float = 0.0
    """The highest speed sustained over the last few metres of travel."""

    def predict_speed_mm_s(self, host_s: float) -> float:
        return self.speed_mm_s + self.acceleration_mm_s2 * self._compute_moving_time_s(host_s)

    def predict_travel_mm(self, host_s: float) -> float:
        moving_s = self._compute_moving_time_s(host_s)
        return self.travel_mm + (self.speed_mm_s + self.acceleration_mm_s2 * moving_s / 2) * moving_s

    def predict_arrival_s(self, travel_mm: float) -> float:
        """Return the host time at which the belt passes `travel_mm` going forwards, or infinity."""
        distance_mm = travel_mm - self.travel_mm
        end_speed_squared = self.speed_mm_s**2 + 2 * self.acceleration_mm_s2 * max(distance_mm, 0)
        if self.speed_mm_s <= 0 or end_speed_squared < 0:
            return math.inf
        return self.host_s + 2 * distance_mm / (self.speed_mm_s + math.sqrt(end_speed_squared))

    def _compute_moving_time_s(self, host_s: float) -> float:
        is_slowing = self.speed_mm_s * self.acceleration_mm_s2 < 0
        return min(host_s - self.host_s, -self.speed_mm_s / self.acceleration_mm_s2 if is_slowing else math.inf)


@dataclass(frozen=True)
class EjectCommand:
    """Ejects one fruit. The push is centred on the time at which the odometer reads `travel_mm`."""

    fruit_id: int
    channel: int
    travel_mm: float
    delay_s: float
    """From energizing the valve to the push."""
    pulse_s: float
