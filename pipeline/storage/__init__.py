"""Shards, keys and atomic writes. No torch."""
