"""The JSON Schema of reports: how it is made, and a check against the committed one."""

import json
from functools import cache
from pathlib import Path

import jsonschema
import msgspec

import gpucore
from gpucore.model.base import Address
from gpucore.model.report import SCHEMA, Report

SCHEMA_PATH = Path(gpucore.__file__).with_name("report.schema.json")


def generate():
    schema = msgspec.json.schema(
        Report, schema_hook={Address: {"type": "string", "pattern": "^0x[0-9a-f]+$"}}.get
    )
    report = schema["$defs"]["Report"]
    report["properties"]["schema"] = {"const": SCHEMA}
    report["required"] = ["schema", *report["required"]]
    return json.dumps({"$schema": "https://json-schema.org/draft/2020-12/schema", **schema}, indent=1) + "\n"


@cache
def _validator():
    return jsonschema.Draft202012Validator(json.loads(SCHEMA_PATH.read_text()))


def validated(text):
    """The JSON report in `text` as a dict, once it has passed the schema."""
    report = json.loads(text)
    _validator().validate(report)
    return report
