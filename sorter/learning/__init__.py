"""Teaching and training. Nothing on the line imports this package."""
