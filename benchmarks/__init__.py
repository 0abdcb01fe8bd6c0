"""Measurements: `make bench ARGS=--help` lists them."""

import pipeline  # noqa: F401 (switches telemetry off before any library is imported)
