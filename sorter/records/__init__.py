"""Stored results: the database, CSV files, reports and recordings."""
