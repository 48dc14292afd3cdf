"""From an address in a GPU code object to its source line, and the calls that were inlined to get there."""

from collections.abc import Callable
from typing import Any, NamedTuple

from gpucore.debuginfo.debug_info import DAMAGE, DebugInfo
from gpucore.debuginfo.elf import ElfFile


class Frame(NamedTuple):
    function: str | None
    file: str | None
    line: int | None


class GpuLines:
    """Addresses are the file's own. Nothing is cached on disk: a code object may exist only in the dump."""

    def __init__(self, image: ElfFile) -> None:
        self._image = image
        self._info = DebugInfo(image, None, self._remember)
        self._answers: dict[str, Any] = {}
        self.problem: str | None = None  # why addresses get no frames

    def frames(self, address: int) -> list[Frame]:
        """Innermost first."""
        place = self._info.place(address)
        if place is None:  # with -gline-tables-only, a function has an entry only if it has inlined calls
            file, line = self._info.line(address)
            if not (line or self.problem or self._image.section(".debug_info")):
                self.problem = "it was built without debug information"
            return [Frame(None, file, line)] if line else []
        sites = [(place.file, place.line), *((scope.call_file, scope.call_line) for scope in place.scopes)]
        return [Frame(scope.name, *site) for scope, site in zip(place.scopes, sites, strict=False)]

    def _remember(self, key: str, kind: Any, compute: Callable[[], Any]) -> Any:
        if key not in self._answers:
            try:
                self._answers[key] = compute()
            except DAMAGE:
                self._answers[key], self.problem = None, "its debug information is damaged"
        return self._answers[key]
