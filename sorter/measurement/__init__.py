"""Measures the fruit in tracks and photos: outlines, sizes and colour."""
