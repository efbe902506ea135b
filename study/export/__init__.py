"""Writes a run as a folder that transformers loads."""
