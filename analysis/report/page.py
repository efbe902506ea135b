"""The report as one HTML page that needs no other file and runs no script."""

import base64

import jinja2

from analysis.report.document import Figure, Report


def html_page(report: Report) -> str:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("analysis.report", "."),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
        undefined=jinja2.StrictUndefined,
    )
    environment.filters["base64"] = lambda content: base64.b64encode(content).decode()
    environment.tests["figure"] = lambda block: isinstance(block, Figure)
    return environment.get_template("page.html").render(report=report)
