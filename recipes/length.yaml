# Three classes by length, for any variety. Objects under 20 mm go to the default outlet.
default_outlet: recheck
min_confidence: 0
rules:
  - outlet: large
    length_mm: {min: 45}
  - outlet: medium
    length_mm: {min: 35, below: 45}
  - outlet: small
    length_mm: {min: 20, below: 35}
