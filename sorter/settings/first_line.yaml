# One sorting line. Paths are relative to this file. `sorter doctor --config line.yaml` checks these settings.

camera:
  source: "0"                # Prefer /dev/v4l/by-id/…, which does not depend on the order of connection.
  # width_px: 1280
  # height_px: 720
  # frames_per_s: 60
  # fourcc: MJPG
  # exposure_ms: 0.5         # A fruit should move under 0.5 mm in this time.

belt:
  direction: right           # The direction of travel in the image: right, left, down or up.
  lanes: 2                   # Of equal width, numbered from the top or left of the image.
  # roi: [0, 60, 1280, 600]  # X, Y, width, height. Fruit are counted as they cross its middle.

# An example scale. Sizes and distances are wrong until you replace it.
# Run `sorter calibrate`, then replace mm_per_px with the calibration line.
mm_per_px: 0.32
# calibration: camera.yaml

recipe: recipe.yaml
# model: my-dates.onnx       # From `sorter teach`. Default: the shipped model of nine varieties.
# detector: detector.zip     # From `sorter adapt-detector`. Default: the shipped detector.
# weights: weights.yaml      # From `sorter fit-weights`.

board:
  port: /dev/ttyACM0         # Prefer /dev/serial/by-id/….
  encoder: none              # Or single, or quadrature.

# console:                   # The operator's page, at http://127.0.0.1:8080.

# `sorter board outlet` measures a distance and a delay.
outlets:
  large:
    distance_mm: 500         # From the middle of the region to the middle of the diverter.
    channels: [0, 1]         # One for each lane.
    delay_ms: 12             # From switching the valve to the push.
    pulse_ms: 20
  small:
    distance_mm: 700
    channels: [2, 3]
    delay_ms: 12
    pulse_ms: 20
