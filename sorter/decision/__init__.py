"""Recipes, and the choice of each fruit's outlet and eject command."""
