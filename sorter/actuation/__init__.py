"""Converts eject commands to valve pulses, and reports their outcomes."""
