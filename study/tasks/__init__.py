"""Downstream tasks: reader, head and scorer for each."""
