"""A simulated belt, camera, board and diverters, for the demo and the tests."""
