"""What a scan of many cores says. Times are in UTC."""

from datetime import datetime
from typing import Literal

from msgspec import Struct

from gpucore.model.findings import Cause
from gpucore.model.kernels import KernelName
from gpucore.model.report import SCHEMA


class Core(Struct, frozen=True, kw_only=True):
    path: str
    # stored: it was deleted, or lies outside the scanned folders
    status: Literal["analyzed", "unchanged", "failed", "stored"]
    signature: str | None
    reason: str | None  # why it failed
    report: str | None  # the id of its stored report
    gpu_core: str | None  # the GPU core that was read with it
    time: datetime
    host: str | None
    job: str | None
    rank: int | None


class Symptom(Struct, frozen=True, kw_only=True):
    """All that a signature is made from."""

    verdict: Literal["findings", "idle", "running", "unknown"]
    cause: Cause | None = None
    pattern: str | None = None
    kernel: KernelName | None = None


class Bucket(Symptom, frozen=True, kw_only=True):
    """The cores with one signature, deleted ones included."""

    signature: str
    count: int
    new: bool  # no earlier scan has reported it
    summary: str  # of its latest core
    first_seen: datetime
    last_seen: datetime
    incident_count: int  # the ranks of a job that died together count once
    host_count: int
    days: dict[str, int]  # cores by ISO date


class Incident(Struct, frozen=True, kw_only=True):
    """Several processes of one job that died together."""

    job: str
    time: datetime
    cores: tuple[str, ...]
    hosts: tuple[str, ...]
    signature_counts: dict[str, int]
    odd_ranks: tuple[int, ...]  # those whose signature is not the majority's


class SuspectGpu(Struct, frozen=True, kw_only=True):
    """A GPU that failed in unrelated jobs."""

    host: str
    pci: str
    job_count: int
    signatures: tuple[str, ...]
    last_seen: datetime


class Skipped(Struct, frozen=True):
    """A file or folder that is left for the next scan."""

    path: str
    reason: str


class Scan(Struct, frozen=True, kw_only=True):
    schema: int = SCHEMA
    time: datetime
    buckets: tuple[Bucket, ...]  # those with a cause first, and then by count
    suspect_gpus: tuple[SuspectGpu, ...]
    incidents: tuple[Incident, ...]  # latest first
    cores: tuple[Core, ...]  # those in the scanned folders
    elsewhere: tuple[Core, ...]  # the other cores that the buckets count
    skipped: tuple[Skipped, ...]
    ignored: int  # files that are not dumps

    @property
    def new_bugs(self) -> list[Bucket]:
        return [bucket for bucket in self.buckets if bucket.new and bucket.cause]
