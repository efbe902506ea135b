"""The report: judged results as tables, figures and sentences, and the forms in which they are written."""
