"""Answers from a trained model: the Verifier, and its searches."""
