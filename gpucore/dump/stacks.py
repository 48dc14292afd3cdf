"""What a debugger needs for a backtrace: the part of each stack in use, and the list of loaded libraries."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress

from gpucore.dump.elf import ELF_MAGIC, PROGRAM_HEADER, Segment
from gpucore.dump.environment import AT_RANDOM
from gpucore.dump.image import ProcessImage, Region, ThreadState, find_region
from gpucore.dump.memory import PAGE, Memory, Unreadable
from gpucore.dump.ranges import Range, Recorder

MAX_STACK_BYTES = 256 << 10
MAX_LIBRARIES = 4096
RED_ZONE = 128  # a leaf function may use this much below the stack pointer

AT_PHDR, AT_PHNUM = 3, 5
PT_DYNAMIC, PT_PHDR = 2, 6
DT_DEBUG = 21
_R_DEBUG = "<8xQ24x"  # r_map, in <link.h>
_LINK_MAP = "<8xQ8xQ8x"  # l_name and l_next


def stack_ranges(
    threads: Iterable[ThreadState], regions: Sequence[Region], auxv: Mapping[int, int]
) -> Iterator[Range]:
    """Above the main stack lie the arguments and the environment, and above any other, anything at all.

    So each ends at a known mark: AT_RANDOM, or the thread's control block. A stack with neither, such as a
    coroutine's on the heap, is left out.
    """
    for thread in threads:
        pointer = thread.registers["rsp"]
        if region := find_region(regions, pointer):
            marks = auxv.get(AT_RANDOM, 0), thread.registers["fs_base"]
            if tops := [mark for mark in marks if pointer < mark < region.end]:
                yield max(region.start, pointer - RED_ZONE), min(*tops, pointer + MAX_STACK_BYTES)


def library_ranges(image: ProcessImage) -> set[Range]:
    """The dynamic loader's list, and the headers and build id of each library."""
    memory = Recorder(image.memory)
    with suppress(Unreadable):
        _walk_link_map(memory, image.auxv)
    for region in image.regions:
        if region.path and region.offset == 0 and not region.is_device:
            with suppress(Unreadable):
                if image.memory.read(region.start, len(ELF_MAGIC)) == ELF_MAGIC:
                    memory.read(region.start, PAGE)
    return memory.ranges


def _walk_link_map(memory: Memory, auxv: Mapping[int, int]) -> None:
    table = memory.read(auxv.get(AT_PHDR, 0), min(auxv.get(AT_PHNUM, 0), 64) * PROGRAM_HEADER.size)
    segments = {each.type: each for each in map(Segment._make, PROGRAM_HEADER.iter_unpack(table))}
    if PT_DYNAMIC not in segments or PT_PHDR not in segments:
        return
    dynamic = segments[PT_DYNAMIC]
    bias = auxv[AT_PHDR] - segments[PT_PHDR].address
    words = memory.words(bias + dynamic.address, min(dynamic.memory_size, PAGE) // 8)
    (entry,) = memory.unpack(_R_DEBUG, dict(zip(words[::2], words[1::2], strict=False)).get(DT_DEBUG, 0))
    for _ in range(MAX_LIBRARIES):
        if not entry:
            return
        name, entry = memory.unpack(_LINK_MAP, entry)
        with suppress(Unreadable):
            memory.c_string(name)
