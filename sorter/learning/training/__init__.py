"""Trains, evaluates and compares classification models."""
