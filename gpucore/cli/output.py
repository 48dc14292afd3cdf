"""Where a command's report goes."""

import io
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TextIO, cast

import click

from gpucore.errors import GpucoreError
from gpucore.files import atomic_write

_FORM_BY_SUFFIX = {".json": "json", ".md": "markdown", ".html": "html"}
_STDOUT_NAMES = ("-", "/dev/stdout")


class Output:
    """The values of -o and --format. Make it before the slow work, so that a mistake shows at once."""

    def __init__(self, path: Path | None, form: str | None, inputs: Iterable[Path | None]) -> None:
        self.path = None if str(path) in _STDOUT_NAMES else path
        self.form = form or _implied_form(self.path)
        if self.path:
            check_destination(self.path, inputs)

    def write(self, text: str) -> None:
        with self.open() as stream:
            stream.write(text)

    @contextmanager
    def open(self) -> Iterator[TextIO]:
        """UTF-8, except that text on standard output follows the locale."""
        try:
            with _file(self.path) if self.path else _stdout(self.form) as stream:
                yield stream
        except OSError as error:
            raise GpucoreError(f"cannot write {self.path or 'standard output'}: {error.strerror}") from error


def check_destination(path: Path, inputs: Iterable[Path | None]) -> None:
    """Refuse an output that is one of the inputs, under any name, or that has nowhere to go."""
    if path.is_dir():
        raise GpucoreError(f"cannot write {path}: it is a directory; give -o the name of a file")
    if not path.parent.is_dir():
        raise GpucoreError(f"cannot write {path}: there is no directory {path.parent}")
    sources = [Path("/dev/stdin") if str(source) == "-" else source for source in inputs if source]
    if path.is_file() and any(source.exists() and path.samefile(source) for source in sources):
        raise GpucoreError(f"will not overwrite {path}: it is an input; give -o another name")


def _implied_form(path: Path | None) -> str:
    """The format that the file's name asks for, if the running command has that format."""
    form = _FORM_BY_SUFFIX.get(path.suffix.lower(), "text") if path else "text"
    for option in click.get_current_context().command.params:
        if option.name == "form" and isinstance(option.type, click.Choice) and form in option.type.choices:
            return form
    return "text"


@contextmanager
def _file(path: Path) -> Iterator[TextIO]:
    # Renaming over a device or a pipe would destroy it.
    special = path.exists() and not path.is_file()
    with (
        path.open("wb") if special else atomic_write(path.resolve()) as binary,
        io.TextIOWrapper(binary, encoding="utf-8", errors="backslashreplace") as stream,
    ):
        yield stream


@contextmanager
def _stdout(form: str) -> Iterator[TextIO]:
    stream = cast(io.TextIOWrapper, sys.stdout)
    stream.reconfigure(encoding=None if form == "text" else "utf-8", errors="backslashreplace")
    try:
        yield stream
        stream.flush()
    except OSError:
        with suppress(OSError):
            stream.close()  # or Python would fail to flush it again at exit
        raise
