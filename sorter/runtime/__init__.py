"""Wires the stages into a line, with its modes, alarms and commands."""
