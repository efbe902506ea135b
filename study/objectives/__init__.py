"""One file for each token objective, a Lightning module, and for each pair objective. Any two compose."""
