"""Stands in for the one part of ShinkaEvolve that evaluators import."""
