"""GPU waves, as saved when their queues were suspended."""

from typing import Literal

from msgspec import Struct

from gpucore.model.base import Address, Gap
from gpucore.model.kernels import Kernel, KernelName

# stopped: held by the trap handler; halted: by the program's own s_sethalt.
WaveState = Literal["running", "halted", "stopped"]
MEMORY_REASONS = frozenset({"memory_violation", "address_error"})
DEBUGGER_REASONS = frozenset({"breakpoint", "watchpoint", "single_step", "debug_trap"})


def triple(position: tuple[int, int, int]) -> str:
    """A workgroup as ROCgdb writes it: (7,2,1)."""
    return "({},{},{})".format(*position)


class SourceFrame(Struct, frozen=True, kw_only=True):
    function: str | None  # demangled
    file: str | None = None
    line: int | None = None
    inlined: bool = False  # into the frame after it


class WaveGroup(Struct, frozen=True, kw_only=True):
    """The waves of one dispatch that are at the same pc for the same reasons."""

    gpu: int
    ring: Address
    slot: int | None  # of the dispatch packet; None where waves do not record it
    kernel: KernelName | None
    kernel_object: Address | None = None
    pc: Address
    code_address: Address  # of the instruction that it stopped at: the pc, or the s_trap before it
    code_object: Address | None = None  # its load address
    offset: Address | None = None  # of that instruction in the code object, as llvm-objdump counts
    frames: tuple[SourceFrame, ...] = ()  # innermost first
    state: WaveState
    stop_reasons: tuple[str, ...] = ()
    raised: tuple[str, ...] = ()  # exceptions flagged in waves that the trap handler had not stopped yet
    count: int
    first_wave: int  # its index in `gpucore waves`
    workgroup: tuple[int, int, int] | None = None  # of that wave
    scratch_offset: int | None = None  # of that wave, in its queue's scratch

    @property
    def exceptions(self) -> tuple[str, ...]:
        """What went wrong in these waves: nothing if they merely ran, or a debugger stopped them."""
        return tuple(reason for reason in self.stop_reasons + self.raised if reason not in DEBUGGER_REASONS)

    @property
    def faulted(self) -> bool:
        return not MEMORY_REASONS.isdisjoint(self.exceptions)

    @property
    def place(self) -> str:
        """Such as "near gemm.hip:42": "near", as the hardware reports memory and math errors late."""
        precise = {"assert_trap", "trap", "illegal_instruction"}.issuperset(self.exceptions)
        word = "at" if precise else "near"
        for frame in self.frames:
            if frame.file and frame.line:
                return f"{word} {frame.file.rpartition('/')[2]}:{frame.line}"
        return f"{word} pc {self.pc:#x}"


class Scratch(Struct, frozen=True, kw_only=True):
    """One wave's private memory."""

    address: Address
    size: int | None  # None, like the offset, without the queue's descriptor
    offset: int | None  # in the queue's scratch


class Wave(Struct, frozen=True, kw_only=True):
    index: int
    gpu: int
    ring: Address
    xcc: int
    shader_engine: int
    scratch_slot: int
    slot: int | None
    packet_index: int | None
    kernel: KernelName | None
    workgroup: tuple[int, int, int] | None
    wave_in_workgroup: int | None
    pc: Address
    exec: Address
    lanes: int
    state: WaveState
    stop_reasons: tuple[str, ...]
    raised: tuple[str, ...]
    trap_id: int | None
    watchpoints: tuple[int, ...]  # those that fired
    vgprs: int  # these four as allocated, which rounds up what the kernel asks for
    agprs: int
    sgprs: int
    lds_bytes: int
    scratch: Scratch | None
    registers: dict[str, str | list[str]] | None = None
    flags: dict[str, list[str]] | None = None  # the fields of each flag register, as ROCgdb prints them


class WaveDispatch(Struct, frozen=True, kw_only=True):
    """A dispatch packet that waves point to."""

    ring: Address
    slot: int
    index: int | None
    pending: bool | None  # the packet lies between the read and the write index
    grid: tuple[int, int, int]
    workgroup: tuple[int, int, int]
    kernel_object: Address
    kernarg_address: Address
    private_bytes: int
    lds_bytes: int


class Instruction(Struct, frozen=True):
    address: Address
    words: str  # in hex
    text: str | None  # None without a disassembler


class SourceLine(Struct, frozen=True):
    line: int
    text: str


class Excerpt(Struct, frozen=True, kw_only=True):
    """The code round the pc of one group."""

    first_wave: int  # names the group
    source: tuple[SourceLine, ...]
    instructions: tuple[Instruction, ...]


class DeviceQueue(Struct, frozen=True):
    ring: Address
    exceptions: tuple[str, ...]


class Device(Struct, frozen=True, kw_only=True):
    """A GPU as the driver listed it. The driver notes exceptions only while a debugger is attached."""

    gpu: int
    target: str
    pci: str
    local_aperture: tuple[Address, Address]  # its first and last generic address
    private_aperture: tuple[Address, Address]
    exceptions: tuple[str, ...]
    queues: tuple[DeviceQueue, ...]


class WaveListing(Struct, frozen=True, kw_only=True):
    """What `gpucore waves` shows, less the waves themselves, which are read one at a time."""

    schema: int
    saved_waves: int  # before filters
    groups: tuple[WaveGroup, ...]
    excerpts: tuple[Excerpt, ...]
    dispatches: tuple[WaveDispatch, ...]
    kernels: tuple[Kernel, ...]
    devices: tuple[Device, ...]
    gaps: tuple[Gap, ...]
    warnings: tuple[str, ...]
