from study.bench.text import generated_corpus as generated_corpus  # noqa: F401  # FORWARD
