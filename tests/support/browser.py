"""Opens a page in headless Chromium and asks questions about it."""

import html
import json
import os
import re
import shutil
import subprocess
from urllib.parse import unquote

import pytest

_FLAGS = (
    "--headless",
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
)
# The page allows no script of its own, so the question is asked from a page round it.
_HARNESS = """<!doctype html><meta charset="utf-8">
<iframe style="width: {width}px; height: 900px; border: 0" srcdoc="{page}"></iframe><pre></pre>
<script>
onload = () => {{
  const ask = (window, document) => {{ {script} }};
  const answer = JSON.stringify(ask(frames[0], frames[0].document));
  document.body.textContent = "answer=" + encodeURIComponent(answer);
}};
</script>"""


def evaluate(page, script, folder, *, width=1200, dark=False):
    """What `script`, the body of a JavaScript function, returns once the HTML `page` has loaded."""
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    if not chromium:
        pytest.skip("needs chromium")
    harness = folder / "harness.html"
    harness.write_text(_HARNESS.format(page=html.escape(page), script=script, width=width), encoding="utf-8")
    flags = [*_FLAGS, f"--user-data-dir={folder / 'profile'}"]
    if dark:
        flags.append("--blink-settings=preferredColorScheme=0")
    if os.geteuid() == 0:
        flags.append("--no-sandbox")  # it does not start as root otherwise
    command = [chromium, *flags, "--dump-dom", harness.as_uri()]
    dom = subprocess.run(command, capture_output=True, text=True, timeout=120, check=True).stdout
    answer = re.search(r"<body>answer=([^<]*)", dom)
    assert answer, "the script failed"
    return json.loads(unquote(answer[1]))
