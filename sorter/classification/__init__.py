"""Classifies each fruit's variety and other traits."""
