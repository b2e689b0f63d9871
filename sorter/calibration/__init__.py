"""Camera calibration from images of a printed target, and density calibration from weighed fruit."""
