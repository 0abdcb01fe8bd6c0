"""DRnet's evaluation protocol: records to splits, and splits to pairs. No torch."""
