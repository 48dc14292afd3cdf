"""What several dumps of one process, or of one job, say together."""

from typing import Literal

from msgspec import Struct

from gpucore.model.base import Address
from gpucore.model.findings import Cause
from gpucore.model.kernels import KernelName
from gpucore.model.report import SCHEMA


class RingProgress(Struct, frozen=True, kw_only=True):
    """One AQL queue or SDMA ring, between two snapshots."""

    kind: Literal["queue", "sdma"]
    ring: Address
    gpu: int | None
    status: Literal["moved", "still", "idle", "unknown"]  # still: it has work, and is at the same packet
    advanced: int | None  # by how much the read index grew: packets, or bytes in an SDMA ring
    pending: int | None  # packets, in the later snapshot
    at: str | None  # the kernel, or the type, of the oldest unfinished packet


class Progress(Struct, frozen=True, kw_only=True):
    """One process, between its last two snapshots."""

    pid: int | None
    earlier: str
    later: str
    status: Literal["stuck", "moving", "idle", "unknown"]
    summary: str  # the answer, a colon, and its grounds
    rings: tuple[RingProgress, ...]


class Standing(Struct, frozen=True, kw_only=True):
    """Where one process of a job stands."""

    core: str
    rank: int | None
    host: str | None
    odd: bool
    state: Cause | Literal["idle", "running", "unknown"]
    kernel: KernelName | None
    packet_index: int | None  # of the packet that it stands at
    summary: str


class Ranks(Struct, frozen=True, kw_only=True):
    summary: str  # the answer, a colon, and its grounds
    standings: tuple[Standing, ...]  # by rank
    missing: tuple[int, ...]  # ranks below WORLD_SIZE that have no core here


class Comparison(Struct, frozen=True, kw_only=True):
    schema: int = SCHEMA
    progress: tuple[Progress, ...]  # for each process that has several snapshots
    ranks: Ranks | None  # if there are several processes
    warnings: tuple[str, ...] = ()
