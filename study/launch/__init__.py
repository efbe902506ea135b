"""Sweep files, their checks, and the launchers that run them."""
