"""The patches head, which the built-in model is: it trains an encoder and a judge from the images."""
