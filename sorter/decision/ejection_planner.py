"""Decides whether to eject a fruit. Unless it is certain, it does not: a graded outlet must stay clean."""

from collections.abc import Mapping
from dataclasses import dataclass

from sorter.decision.recipe import Recipe
from sorter.fruit import Fruit, FruitAttributes, Outcome
from sorter.measures import compute_measures
from sorter.motion import BeltMotion, EjectCommand
from sorter.settings.diverters import OutletSettings

_MARGIN_MM = 3.0  # For errors in travel and timing.


@dataclass(frozen=True)
class Decision:
    outlet: str
    outcome: Outcome
    command: EjectCommand | None = None
    """Set only with SORTED, which is provisional until the driver confirms the pulse."""


class EjectionPlanner:
    """Call `decide_outlet` in crossing order."""

    def __init__(self, recipe: Recipe, outlets: Mapping[str, OutletSettings]) -> None:
        self.recipe = recipe
        self._outlets = outlets
        self._last_push_mm: dict[int, float] = {}

    def decide_outlet(self, fruit: Fruit, attributes: FruitAttributes, motion: BeltMotion) -> Decision:
        default_outlet = self.recipe.default_outlet
        if fruit.exclusion_reason:
            return Decision(default_outlet, fruit.exclusion_reason)
        choice = self.recipe.choose_outlet(compute_measures(attributes), attributes.prediction, attributes.traits)
        if choice.outcome is not Outcome.SORTED:
            return Decision(choice.outlet, choice.outcome)
        outlet = self._outlets[choice.outlet]
        channel, travel_mm = outlet.channels[fruit.lane - 1], fruit.odometer_mm + outlet.distance_mm
        command = EjectCommand(fruit.id, channel, travel_mm, outlet.delay_ms / 1000, outlet.pulse_ms / 1000)
        if travel_mm - motion.travel_mm < motion.speed_mm_s * (command.delay_s + command.pulse_s / 2):
            return Decision(default_outlet, Outcome.LATE)
        if self._is_crowded(fruit, command, outlet, motion):
            return Decision(default_outlet, Outcome.CROWDED)
        self._last_push_mm[channel] = travel_mm
        return Decision(choice.outlet, Outcome.SORTED, command)

    def _is_crowded(self, fruit: Fruit, command: EjectCommand, outlet: OutletSettings, motion: BeltMotion) -> bool:
        # A belt that is slow now may be back at its running speed when this fruit reaches the diverter.
        speed_mm_s = max(motion.speed_mm_s, motion.top_speed_mm_s)
        swept_mm = outlet.width_mm + speed_mm_s * command.pulse_s
        since_last_mm = command.travel_mm - self._last_push_mm.get(command.channel, float("-inf"))
        busy_mm = speed_mm_s * (command.pulse_s + outlet.recovery_ms / 1000)
        return fruit.clearance_mm < swept_mm / 2 + _MARGIN_MM or since_last_mm < busy_mm + _MARGIN_MM
