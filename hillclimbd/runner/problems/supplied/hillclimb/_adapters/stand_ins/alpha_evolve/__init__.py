"""Stands in for the parts of AlphaEvolve's client that evaluators import."""
