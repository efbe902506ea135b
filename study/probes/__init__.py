"""Probes of a frozen encoder, and the shortcut baselines that stand beside them."""
