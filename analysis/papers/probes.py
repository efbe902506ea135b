from analysis.papers.evidence import Matrix as Matrix  # noqa: F401  # FORWARD
