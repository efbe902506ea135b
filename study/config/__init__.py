"""Typed settings, scales, overrides and the identity of a run."""
