"""One Lightning module for each pretraining objective."""
