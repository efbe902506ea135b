from study.corpus.store import damage as damage  # noqa: F401  # FORWARD
