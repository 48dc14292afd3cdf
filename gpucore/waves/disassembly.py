"""The instructions round a pc: from an installed LLVM that knows the target, or else as raw words."""

import os
import re
import struct
import subprocess
from collections.abc import Iterator
from functools import cache
from pathlib import Path

from gpucore.formats.targets import version_of
from gpucore.model.base import Address
from gpucore.model.waves import Instruction

BEFORE, AFTER = 6, 2  # instructions shown on either side of the pc
MAX_CODE_BYTES = 1 << 20  # from a function's start to the pc
TAIL_BYTES = 64  # enough past the pc for the instructions shown
TIMEOUT_SECONDS = 10

_ROCM_LLVM = "/opt/rocm/llvm/bin"
_TRIPLE = "-triple=amdgcn-amd-amdhsa"
_INSTRUCTION = re.compile(r"^\s*(\S.*?)\s*; encoding: \[(.*)\]$", re.MULTILINE)
_BAD_WORD = re.compile(r"^<stdin>:(\d+):\d+: warning: invalid", re.MULTILINE)


def disassemble(code: bytes, start: int, pc: int, target: str, lanes: int) -> tuple[Instruction, ...] | None:
    """`code` lies at `start`, which must begin an instruction: their lengths vary. None without an LLVM."""
    tool = _disassembler(target)
    if tool is None:
        return None
    options = ["--disassemble", "--show-encoding", f"-mcpu={target}"]
    if lanes == 64 and (version_of(target) or ()) >= (10,):
        options.append("-mattr=+wavefrontsize64")
    # One word to a line, so that a warning's line number tells which word was skipped.
    lines = [" ".join(map(hex, code[at : at + 4])) for at in range(0, len(code) - 3, 4)]
    done = _run(tool, options, "\n".join(lines) + "\n")
    if done is None:
        return None
    listing = list(
        _place(code, start, done.stdout, {int(line) - 1 for line in _BAD_WORD.findall(done.stderr)})
    )
    at_pc = next((index for index, instruction in enumerate(listing) if instruction.address == pc), None)
    return None if at_pc is None else tuple(listing[max(0, at_pc - BEFORE) : at_pc + AFTER + 1])


def raw_words(code: bytes, start: int, pc: int) -> tuple[Instruction, ...]:
    addresses = range(max(start, pc - 4 * BEFORE), min(start + len(code) - 3, pc + 4 * AFTER + 1), 4)
    return tuple(Instruction(Address(at), _hex_words(code[at - start :][:4]), None) for at in addresses)


def _place(code: bytes, start: int, output: str, bad_words: set[int]) -> Iterator[Instruction]:
    """llvm-mc prints no addresses, so lengths are added up."""
    offset = 0
    for text, encoding in [*_INSTRUCTION.findall(output), ("", "")]:
        while offset // 4 in bad_words:
            yield Instruction(
                Address(start + offset), _hex_words(code[offset : offset + 4]), "(not an instruction)"
            )
            offset += 4
        size = encoding.count("0x")
        if not size or size % 4 or offset + size > len(code):
            return
        yield Instruction(
            Address(start + offset), _hex_words(code[offset : offset + size]), " ".join(text.split())
        )
        offset += size


def _hex_words(data: bytes) -> str:
    return " ".join(f"{word:08x}" for (word,) in struct.iter_unpack("<I", data))


@cache
def _disassembler(target: str) -> Path | None:
    """Each is asked first, because an LLVM crashes on a target that it does not know."""
    for tool in _installed():
        known = _run(tool, ["-mcpu=help"], "")
        if known and target in known.stderr.split():
            return tool
    return None


def _installed() -> list[Path]:
    """ROCm's own llvm-mc, then those on the PATH, newest first."""
    folders = [Path(folder) for folder in os.get_exec_path() if folder.startswith("/")]
    found = [tool for folder in folders for tool in folder.glob("llvm-mc*")]
    versions = {
        tool: int(match[1] or 0)
        for tool in found
        if (match := re.fullmatch(r"llvm-mc(?:-(\d+))?", tool.name))
    }
    return [*Path(_ROCM_LLVM).glob("llvm-mc"), *sorted(versions, key=lambda tool: -versions[tool])]


def _run(tool: Path, options: list[str], text: str) -> "subprocess.CompletedProcess[str] | None":
    try:
        done = subprocess.run(
            [tool, _TRIPLE, *options],
            input=text,
            capture_output=True,
            text=True,
            timeout=TIMEOUT_SECONDS,
            check=False,
        )
    except (OSError, subprocess.TimeoutExpired):
        return None
    return done if done.returncode >= 0 else None
