"""A report in the format that was asked for. Each format's imports are paid only when it is."""

from typing import TextIO

from gpucore.model.report import Report
from gpucore.render.text import write_text
from gpucore.render.view.detail import Detail
from gpucore.render.view.report import sections


def write_report(report: Report, form: str, detail: Detail, stream: TextIO) -> None:
    if form == "json":
        from gpucore.render.json import to_json

        stream.write(to_json(report))
    elif form == "markdown":
        from gpucore.render.markdown import to_markdown

        stream.write(to_markdown(report, detail))
    elif form == "html":
        from gpucore.render.html import to_html

        stream.write(to_html(report, detail))
    else:
        write_text(sections(report, detail), stream)
