"""Held-out pair probes and the shortcut baselines that stand beside them."""
