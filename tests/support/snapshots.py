"""Committed files that hold what the code produces. `UPDATE_SNAPSHOTS=1 pytest` rewrites them."""

import os


def assert_current(path, text):
    if os.environ.get("UPDATE_SNAPSHOTS"):
        path.parent.mkdir(exist_ok=True)
        path.write_text(text, encoding="utf-8")
    assert text == path.read_text(encoding="utf-8"), f"if {path.name} should change, set UPDATE_SNAPSHOTS=1"
