"""The study's statistics on anyone's scores. `compare.py` puts the steps together."""
