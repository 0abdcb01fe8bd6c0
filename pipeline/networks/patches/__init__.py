"""The networks of the patches head. Points are (x, y), from -1 to 1 across an image."""
