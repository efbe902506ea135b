"""Statistics, tables, figures and the report, from run records alone."""
