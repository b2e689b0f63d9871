"""The object detector for belts and photos: converts an image to scored ellipses."""
