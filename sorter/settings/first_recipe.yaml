# The first matching rule selects a fruit's outlet. An uncertain fruit, or one that matches no rule, stays on the belt.
default_outlet: recheck      # The name of the belt's end.
min_confidence: 0.85         # Below this a fruit is unsure.

rules:
  - outlet: large
    length_mm: {min: 40}     # Also diameter_mm, weight_g, lab_l, delta_e and others, each with min and below.
    # variety: [Medjool, Ajwa]
  - outlet: small
    length_mm: {min: 20, below: 40}
