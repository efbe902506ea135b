"""The report: tables, figures and findings, and the forms in which they are written."""
