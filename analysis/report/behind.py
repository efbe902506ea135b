from analysis.report.drilldown import of_contrast as contrast  # noqa: F401  # FORWARD
