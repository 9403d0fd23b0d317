"""Runs programs pinned to cores, sandboxed, and with their resource use measured."""
