"""The report as JSON."""

from gpucore.model import codec


def to_json(report: object) -> str:
    return codec.encode(report).decode() + "\n"
