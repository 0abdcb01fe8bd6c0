"""A model at work: the Verifier, and search, crops and link."""
