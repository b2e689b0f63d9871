"""Fits densities in g/cm³ to weighed fruit or to a batch's total weight. The fits' field names are JSON keys."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from sorter.calibration.fruit_table import FruitRow, FruitTable
from sorter.decision.weight import MAX_DENSITY_G_CM3, MIN_DENSITY_G_CM3, DensityTable, normalize_variety_name
from sorter.errors import InputError

MIN_FRUIT_COUNT = 3
_MAX_UNSIZED_FRACTION = 0.1
_SINGLE_VARIETY_FRACTION = 0.8  # If one variety reaches it, the other labels are treated as classifier errors.
_MIN_PLAUSIBLE_ERROR_PCT = 1  # A lower error means that the weights were computed from the sizes.


@dataclass(frozen=True)
class VarietyDensityFit:
    variety: str
    """Empty for fruit of any variety."""
    fruit: int
    g_cm3: float
    left_out_g: float
    """The mean absolute leave-one-out error."""
    left_out_pct: float
    mean_only_g: float
    """The same error for a baseline that ignores size and predicts the mean weight."""


@dataclass(frozen=True)
class BatchDensityFit:
    varieties: tuple[str, ...]
    fruit: int
    unsized: int
    """The number of fruit without a size. They are assigned the mean volume."""
    g_cm3: float
    earlier_error_pct: float
    """The error of the total with the previous densities. A single total allows no held-out error."""


def fit_variety_densities(table: FruitTable, variety: str | None) -> list[VarietyDensityFit]:
    rows_by_variety: dict[str, list[FruitRow]] = {}
    for row in table.rows:
        source = f"{table.path}, line {row.line_number}"
        is_variety_missing = table.has_variety_column and not (variety or row.variety)
        if row.volume_mm3 is None or row.weight_g is None or is_variety_missing:
            raise InputError(f"{source}: lacks a size, the weight or the variety. Fill it in, or remove the row.")
        _validate_density(1000 * row.weight_g / row.volume_mm3, source, "Check the row and the header's units.")
        rows_by_variety.setdefault(normalize_variety_name(variety or row.variety), []).append(row)
    fits = [_fit_variety(table, variety or rows[0].variety, rows) for rows in rows_by_variety.values()]
    if table.is_sorter_output and max(fit.left_out_pct for fit in fits) < _MIN_PLAUSIBLE_ERROR_PCT:
        raise InputError(
            f"{table.path}: its weights are the sorter's own estimates. "
            "Add a weighed_g column from a scale, or give the total with --batch-g."
        )
    return fits


def fit_batch_density(table: FruitTable, total_g: float, variety: str | None, current: DensityTable) -> BatchDensityFit:
    volumes_cm3 = [(row.variety, row.volume_mm3 / 1000) for row in table.rows if row.volume_mm3]
    fruit_count, sized_count = len(table.rows), len(volumes_cm3)
    if (unsized_count := fruit_count - sized_count) > _MAX_UNSIZED_FRACTION * fruit_count:
        raise InputError(
            f"{table.path}: {unsized_count} of its {fruit_count} fruit have no size. "
            "Run the batch with a calibration, and with every fruit fully in view."
        )
    g_cm3 = total_g / (sum(cm3 for _, cm3 in volumes_cm3) * fruit_count / sized_count)
    _validate_density(g_cm3, f"--batch-g {total_g:g}", f"Give the net grams of the fruit in {table.path}.")
    predicted_g = sum(cm3 * current.get_density_g_cm3(name) for name, cm3 in volumes_cm3) * fruit_count / sized_count

    counts = Counter(variety or name for name, _ in volumes_cm3)
    top_variety, top_count = counts.most_common(1)[0]
    varieties = (top_variety,) if top_count >= _SINGLE_VARIETY_FRACTION * sized_count else tuple(sorted(counts))
    return BatchDensityFit(varieties, fruit_count, unsized_count, round(g_cm3, 4), 100 * (predicted_g / total_g - 1))


def merge_densities(density_table: DensityTable, densities: Iterable[tuple[str, float]]) -> DensityTable:
    """Return `density_table` updated with (variety, g/cm³) pairs. An empty name sets the default density."""
    default_g_cm3, varieties = density_table.default_g_cm3, density_table.varieties_g_cm3
    for name, g_cm3 in densities:
        if name:
            key = normalize_variety_name(name)
            varieties = {other: value for other, value in varieties.items() if normalize_variety_name(other) != key}
            varieties[name] = g_cm3
        else:
            default_g_cm3 = g_cm3
    varieties = dict(sorted(varieties.items()))
    return DensityTable(format=density_table.format, default_g_cm3=default_g_cm3, varieties_g_cm3=varieties)


def _fit_variety(table: FruitTable, variety: str, rows: list[FruitRow]) -> VarietyDensityFit:
    if len(rows) < MIN_FRUIT_COUNT:
        raise InputError(
            f"{table.path}, line {rows[0].line_number}: only {len(rows)} of '{variety or 'these fruit'}'. "
            f"Weigh at least {MIN_FRUIT_COUNT} of each variety (20 are recommended), and check the spelling."
        )
    weights_g = np.array([row.weight_g for row in rows], float)
    volumes_cm3 = np.array([row.volume_mm3 for row in rows], float) / 1000
    # The ratio of the sums is used instead of least squares, so that predicted totals are unbiased.
    training_weights_g = weights_g.sum() - weights_g
    errors_g = np.abs(volumes_cm3 * training_weights_g / (volumes_cm3.sum() - volumes_cm3) - weights_g)
    return VarietyDensityFit(
        variety,
        len(rows),
        g_cm3=round(float(weights_g.sum() / volumes_cm3.sum()), 4),
        left_out_g=float(errors_g.mean()),
        left_out_pct=100 * float((errors_g / weights_g).mean()),
        mean_only_g=float(np.abs(training_weights_g / (len(rows) - 1) - weights_g).mean()),
    )


def _validate_density(g_cm3: float, source: str, hint: str) -> None:
    if not MIN_DENSITY_G_CM3 <= g_cm3 <= MAX_DENSITY_G_CM3:
        raise InputError(f"{source}: gives a density of {g_cm3:.3g} g/cm³; fruit are near 1. {hint}")
