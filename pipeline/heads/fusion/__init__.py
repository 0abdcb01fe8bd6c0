"""The fusion head: aligning two crops, and weighing how well they then agree."""
