"""The names of a model's inputs and outputs."""

# Inputs. A graph declares only those that it uses.
CROPS_INPUT = "crops"  # uint8, fruit × side × side × (red, green, blue)
MEASURES_INPUT = "measures"  # float32, fruit × `ModelMetadata.measures`
FEATURES_INPUT = "features"  # float32, fruit × the values of `ModelMetadata.features`
# Outputs, all float32. Other outputs are ignored.
PROBABILITIES_OUTPUT = "probabilities"  # Fruit × classes.
CRITERION_OUTPUT_PREFIX = "criterion_"  # Followed by a criterion's name: the probabilities by that criterion alone.
KNOWN_OUTPUT = "known"  # One value per fruit. Below KNOWN_THRESHOLD, the fruit belongs to none of the classes.
KNOWN_THRESHOLD = 0.5
SKIN_OUTPUT = "skin_logits"  # Only with `blemish_threshold`: fruit × rows × columns over the crop; positive if unsound.
