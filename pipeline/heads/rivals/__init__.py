"""The DRnet paper's rivals, which learn their own networks from the images. See docs/rivals.md."""
