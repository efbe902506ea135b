from study.bench.steps import OurStep as OurStep  # noqa: F401  # FORWARD
