"""The output of the calibration commands, as JSON fields and as text."""

import math
from dataclasses import asdict
from pathlib import Path
from typing import Any, NamedTuple

from sorter.calibration.density_fit import BatchDensityFit, VarietyDensityFit
from sorter.calibration.drift import MAX_SIZE_ERROR_PCT, CalibrationDrift
from sorter.calibration.session import CalibrationResult
from sorter.calibration.view_diversity import find_uncovered_regions


class CalibrationReport(NamedTuple):
    json_fields: dict[str, Any]
    text_lines: list[str]


def build_calibration_report(result: CalibrationResult, output_path: Path, plot_path: Path) -> CalibrationReport:
    calibration = result.calibration
    fit, belt, (width, height) = calibration.fit, calibration.belt, calibration.picture_size_px
    focal_px = round(sum(calibration.lens.focal_px) / 2, 3)
    json_fields = {
        "focal_px": focal_px,
        "focal_spread_pct": round(100 * result.focal_relative_std, 4),
        "rms_px": fit.rms_px,
        "held_out_mm": fit.held_out_mm,
        "views": fit.views,
        "picture_size_px": [width, height],
        "camera_height_mm": belt.camera_height_mm if belt else None,
        "tilt_deg": round(math.hypot(*belt.tilt_deg), 3) if belt else None,
        "colour_gains": calibration.colour_gains,
        "uncovered": find_uncovered_regions(result.views),
        "skipped": result.skip_reasons,
        "warnings": result.warnings,
        "coverage_picture": str(plot_path),
    }
    lines = [
        f"Views     {fit.views} of {width}×{height}, {len(result.skip_reasons)} skipped",
        f"Lens      focal length {focal_px:.1f} px ± {result.focal_relative_std:.2%}, fit {fit.rms_px:.3f} px",
        f"Accuracy  {fit.held_out_mm:.3f} mm on corners left out of the fit",
        f"Camera    {belt.camera_height_mm:.1f} mm above the belt, tilted {json_fields['tilt_deg']:.1f}°"
        if belt
        else "Camera    no belt pose: this file holds the lens only. To measure, calibrate with --belt.",
        "Colour    blue × {:.3f}, green × {:.3f}, red × {:.3f}".format(*calibration.colour_gains),
        f"Saved     {output_path} and {plot_path}",
    ]
    return CalibrationReport(json_fields, lines)


def build_drift_report(drift: CalibrationDrift, same_position: bool) -> CalibrationReport:
    has_moved = drift.has_moved(same_position)
    if has_moved:
        conclusion = "The camera has moved, its lens has changed, or the target is not flat. Calibrate again."
    elif same_position:
        conclusion = "The camera has not moved."
    else:
        conclusion = "Sizes still hold. To check for a sideways move, put the target back and add --same-place."
    lines = [
        f"Height  {drift.height_mm:+.1f} mm",
        f"Tilt    {drift.tilt_deg:.2f}°",
        f"Sizes   off by up to {drift.size_error_pct:.2f}% (limit {MAX_SIZE_ERROR_PCT}%)",
        f"Lens    fit {drift.rms_px:.3f} px{'' if drift.lens_fits else ', above the limit'}",
        f"Target  {drift.shift_mm:.1f} mm and {abs(drift.turn_deg):.1f}° from its original position",
        conclusion,
    ]
    return CalibrationReport({"moved": has_moved, **_build_json_fields(drift)}, lines)


def build_density_report(fits: list[VarietyDensityFit], output_path: Path) -> CalibrationReport:
    lines = []
    for fit in fits:
        warning = f"; the mean weight alone gives {fit.mean_only_g:.2f} g, so check the sizes"
        lines.append(
            f"{fit.variety or 'Any variety'}: {fit.g_cm3:.3f} g/cm³ from {fit.fruit} fruit. Mean leave-one-out error "
            f"{fit.left_out_g:.2f} g ({fit.left_out_pct:.1f}%){warning if fit.mean_only_g < fit.left_out_g else ''}."
        )
    return CalibrationReport({"varieties": list(map(_build_json_fields, fits))}, [*lines, f"Saved {output_path}"])


def build_batch_report(fit: BatchDensityFit, output_path: Path) -> CalibrationReport:
    lines = [
        f"{', '.join(name or 'Any variety' for name in fit.varieties)}: {fit.g_cm3:.3f} g/cm³ from {fit.fruit} fruit.",
        f"The previous densities were off by {fit.earlier_error_pct:+.1f}% on this batch. "
        "One total cannot show the error on single fruit.",
    ]
    if fit.unsized:
        lines.append(f"{fit.unsized} fruit had no size and were assigned the mean volume.")
    if len(fit.varieties) > 1:
        lines.append("The batch is mixed, so its varieties get one density. Run one batch per variety instead.")
    return CalibrationReport(_build_json_fields(fit), [*lines, f"Saved {output_path}"])


def _build_json_fields(record: CalibrationDrift | VarietyDensityFit | BatchDensityFit) -> dict[str, Any]:
    return {name: round(value, 4) if isinstance(value, float) else value for name, value in asdict(record).items()}
