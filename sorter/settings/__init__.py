"""The settings models, and the reading and writing of YAML."""
