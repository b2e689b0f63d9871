"""The mapping between image pixels and the belt plane."""
