"""Reports built by hand, so that rendering is tested apart from analysis."""

import struct

from msgspec.structs import replace

from gpucore.model.base import Address, Gap
from gpucore.model.findings import Evidence, Finding, Hint, PacketRef
from gpucore.model.kernels import Argument, CodeObject, Kernel, KernelName
from gpucore.model.process import Agent, Allocation, Library, Process, Runtime, Termination
from gpucore.model.queues import (
    Dispatch,
    Intercept,
    Packet,
    Pm4Packet,
    Queue,
    SdmaPacket,
    SdmaRing,
    SignalField,
    ValueTest,
)
from gpucore.model.report import Report, Verdict
from gpucore.model.threads import AwaitedSignal, Event, Frame, LockWait, PythonFrame, Signal, Thread, Wait
from gpucore.model.waves import SourceFrame, WaveGroup

RING, COPY_RING = Address(0x7F0000010000), Address(0x7F0000200000)
DONE, GATE, ABSENT = Address(0x7F0000000080), Address(0x7F0000000100), Address(0x7F0000000180)
KERNEL_OBJECT = Address(0x7F0000400540)
GEMM = KernelName("_Z4gemmIfEvPT_i", "void gemm<float>(float*, int)")

# Names that would act in a terminal, in rich, in Markdown or in a browser.
HOSTILE_NAMES = (
    "\x1b[2J\x1b]0;owned\x07 \x9b31m \x7f\r\nforged line \u202egnp.exe",
    "[bold]f[abi:cxx11] [/opt/rocm/lib] :smile:",
    "``` @octocat #12 [click](http://example.invalid) www.example.invalid </details> <b>x</b> ` a|b",
    "</title></text></svg><script>document.title='owned'</script>",
    '"><img src=x onerror="document.title=\'owned\'">{{ 7 * 7 }}',
    "größe_核",
)


def packet(slot, type, *, state="pending", header=3, signal=None, **fields):
    consumed = state == "consumed"
    return Packet(
        slot=slot,
        index=slot,
        state=state,
        type=type,
        header_valid=not consumed,
        barrier_bit=None if consumed else True,
        completion_signal=signal,
        raw=struct.pack("<H54xQ", 1 if consumed else 0x100 | header, signal or 0).hex(),
        **fields,
    )


def dispatch(slot, kernel=GEMM, kernel_object=KERNEL_OBJECT, arguments=None, **fields):
    launch = Dispatch(
        kernel_object=kernel_object,
        kernarg_address=Address(0x7F0000500000),
        private_bytes=16,
        lds_bytes=5120,
        dynamic_lds_bytes=1024,
        arguments=arguments,
    )
    shape = {"grid": (4096, 2, 1), "workgroup": (256, 1, 1)}
    return packet(slot, "kernel_dispatch", header=2, kernel=kernel, dispatch=launch, **shape, **fields)


def queue(number, packets=(), **fields):
    consumed = sum(each.state == "consumed" for each in packets)
    usual = Queue(
        ring=Address(RING + number * 0x10000),
        gpu=0,
        slots=1024,
        id=number,
        kind="user",
        address=Address(0x7F0000600000 + number * 0x1000),
        read_index=consumed,
        write_index=len(packets),
        pending=len(packets) - consumed,
        known_by="debug_info",
        packets=tuple(packets),
    )
    return replace(usual, **fields)


def waiter(tid, signal=DONE, caller="train_step()"):
    wait = Wait(
        signals=(AwaitedSignal(signal, "LT", 1),),
        sleeping=True,
        timed=False,
        hint="blocked",
        events=(Event(7, "signal", signal),),
        known_by="debug_info",
    )
    rocr = "libhsa-runtime64.so.1"
    frames = (
        _frame(0x1000, "libc.so.6", "ioctl"),
        _frame(
            0x2000, rocr, "rocr::core::InterruptSignal::WaitRelaxed", file="interrupt_signal.cpp", line=243
        ),
        _frame(0x3000, rocr, "hsa_signal_wait_scacquire"),
        _frame(0x4000, "train", caller, file="train.cpp", line=42),
        _frame(0x5000, "train", None, guessed=True),
    )
    return Thread(tid=tid, role="application", syscall="ioctl", wait=wait, frames=frames)


def _frame(offset, library, function, **fields):
    pc = Address(0x7E0000000000 + offset)
    return Frame(pc=pc, library=library, offset=Address(offset), function=function, **fields)


def chain(*links, loops_to=None):
    """Evidence in which each (kind, text) waits for the next."""
    first, *rest = links
    if not rest:
        return Evidence(*first, loops_to=loops_to)
    return Evidence(*first, children=(chain(*rest, loops_to=loops_to),))


def finding(*evidence, **fields):
    usual = Finding(
        cause="unfinished_kernel",
        confidence="likely",
        points_at="job",
        summary="Kernel gemm<float> on GPU 0 has not finished, and 2 threads wait for it.",
        next_step="Take a second core in a minute and run `gpucore compare` on the two.",
        evidence=evidence,
    )
    return replace(usual, **fields)


def healthy():
    return Report(
        process=Process(pid=4242, command="./train"),
        verdict=Verdict("idle", "The GPUs have no work, and no thread waits for one."),
        runtime=Runtime(
            path="/opt/rocm/lib/libhsa-runtime64.so.1",
            build_id="ab12",
            initialized=True,
            known_by="debug_info",
        ),
        agents=(_agent(0),),
        queues=(queue(0, [dispatch(0, state="consumed")]), queue(1, kind="internal")),
        threads=(
            Thread(tid=4243, role="runtime", idle=True, frames=(_frame(0x1000, "libc.so.6", "ioctl"),)),
        ),
    )


def _agent(gpu):
    return Agent(
        gpu=gpu,
        handle=Address(0x5500001000),
        node=gpu + 2,
        name="AMD Instinct MI300X",
        target="gfx942",
        pci=f"0000:{gpu + 5:02x}:00.0",
        ticks_per_second=100_000_000,
    )


def hung():
    """One of everything that a report can hold."""
    base = healthy()
    stuck = chain(
        ("thread", "threads 4242 and 4244 wait"),
        ("signal", f"for signal {DONE}, which is 1"),
        ("kernel", "which gemm<float> in slot 1 of queue 0 completes"),
    )
    cycle = chain(
        ("thread", "thread 4245 waits"),
        ("packet", "for the barrier in slot 0 of queue 2"),
        ("copy", "which waits for a copy of 1 MiB, which waits for that barrier"),
        loops_to=1,
    )
    return replace(
        base,
        process=replace(
            base.process,
            termination=Termination(signal="SIGABRT", tid=4242, origin="outside"),
            environment={"HSA_OVERRIDE_GFX_VERSION": "9.4.2"},
        ),
        verdict=Verdict("findings", "A deadlock, and an unfinished kernel."),
        findings=(
            finding(
                cycle,
                cause="deadlock",
                confidence="certain",
                summary="A barrier and a copy wait for each other.",
                next_step="Enqueue the copy before the barrier.",
            ),
            finding(
                stuck, alternatives=("lost_wakeup",), packets=(PacketRef(RING, 1),), threads=(4242, 4244)
            ),
        ),
        hints=(Hint("gfx_override", "HSA_OVERRIDE_GFX_VERSION is set to 9.4.2."),),
        gaps=(Gap("signal", "the value of 1 signal", "it is in device memory", "use `gpucore capture`"),),
        queues=_hung_queues(),
        sdma_rings=(_copy_ring(),),
        signals=(
            Signal(handle=DONE, value=1, kind="user", event_id=7, mailbox=Address(0x7F0000700038), waiters=2),
            Signal(handle=GATE, value=-1, kind="user", start_ticks=1000, end_ticks=3500),
            Signal(handle=ABSENT, value=None),
        ),
        threads=(
            waiter(4242),
            *base.threads,
            waiter(4244),
            replace(waiter(4245, GATE, "upload()"), python_frames=(PythonFrame("step", "train.py", 9),)),
            Thread(
                tid=4246, role="application", lock=LockWait(kind="mutex", address=Address(0x5040), owner=4242)
            ),
        ),
        wave_groups=(_wave_group(),),
        kernels=(_kernel(),),
        code_objects=(
            CodeObject(uri="file:///train", load_address=Address(0x7F0000400000), size=8192, target="gfx942"),
        ),
        allocations=(Allocation(address=Address(0x7D0000000000), size=1 << 20, gpu=0, owner="runtime"),),
        libraries=(
            Library(
                path="/train", start=Address(0x400000), end=Address(0x500000), build_id=None, symbols="symtab"
            ),
        ),
    )


def _hung_queues():
    arguments = (
        Argument(position=0, name="out", kind="global_buffer", size=8, value=Address(0x7D0000000000)),
        Argument(position=1, name=None, kind="by_value", size=4, value=None),
    )
    launches = [dispatch(0, state="consumed"), dispatch(1, signal=DONE, arguments=arguments), dispatch(2)]
    test = ValueTest(signal=GATE, condition="GTE", compare_value=2, mask=Address(0))
    waits = [
        packet(0, "barrier_and", dep_signals=(GATE, ABSENT), satisfied=False),
        packet(1, "barrier_value", header=0, value_test=test, satisfied=False),
        packet(2, "pm4_ib", header=0, operands={"dwords": 7}, pm4=(Pm4Packet("acquire_mem", {"size": 255}),)),
        packet(3, "vendor", header=0, operands={"format": 9}),
        dispatch(4, kernel=None, kernel_object=Address(0xBAD000)),
    ]
    tool = Intercept(address=Address(0x6000), ring=None, slots=None, read_index=0, write_index=0, packets=())
    return (
        queue(0, launches),
        queue(1, kind="internal"),
        queue(2, waits, read_index=None, write_index=None, intercept=tool),
    )


def _copy_ring():
    poll = SdmaPacket(
        offset=0,
        state="pending",
        type="poll",
        operands={"function": "EQ", "memory": 1, "address": hex(GATE + 8), "reference": 0},
        target=SignalField(GATE, "value"),
        satisfied=False,
        raw=struct.pack("<IQ3I", 0xB0000008, GATE + 8, 0, 0xFFFFFFFF, 0x0FFF0004).hex(),
    )
    copy = SdmaPacket(
        offset=24,
        state="pending",
        type="copy",
        operands={"bytes": 1 << 20, "source": "0x7c0000000000", "destination": "0x7d0000000000"},
        raw=struct.pack("<3I2Q", 1, (1 << 20) - 1, 0, 0x7C0000000000, 0x7D0000000000).hex(),
    )
    trap = SdmaPacket(
        offset=52, state="pending", type="trap", operands={"event_id": 7}, raw="0600000007000000"
    )
    return SdmaRing(
        ring=COPY_RING,
        gpu=0,
        size=1 << 20,
        engine="host_to_device",
        read_index=None,
        write_index=60,
        known_by="debug_info",
        packets=(poll, copy, trap),
    )


def _kernel():
    return Kernel(
        kernel_object=KERNEL_OBJECT,
        symbol=GEMM.symbol,
        name=GEMM.name,
        code_object=Address(0x7F0000400000),
        entry=Address(0x7F0000401000),
        preload_bytes=256,
        code_size=2048,
        vgprs=64,
        sgprs=32,
        lanes=64,
        static_lds_bytes=4096,
        kernarg_bytes=12,
    )


def _wave_group():
    frames = (SourceFrame(function=GEMM.name, file="/src/gemm.hip", line=42),)
    return WaveGroup(
        gpu=0,
        ring=RING,
        slot=1,
        kernel=GEMM,
        pc=Address(0x7F0000401040),
        code_address=Address(0x7F0000401040),
        frames=frames,
        state="running",
        count=32,
        first_wave=0,
    )


def crowded(queues=64, threads=200, packets=80):
    """Nothing folds: neighbouring kernels differ, and so do all stacks."""

    def launches():
        return [
            dispatch(slot, kernel_object=Address(KERNEL_OBJECT + 64 * (slot % 2))) for slot in range(packets)
        ]

    return replace(
        hung(),
        agents=tuple(map(_agent, range(8))),
        queues=tuple(queue(number, launches() if number % 8 else ()) for number in range(queues)),
        threads=tuple(waiter(5000 + number, caller=f"worker{number}()") for number in range(threads)),
    )


def hostile(name):
    """`name` stands wherever text can come from a core."""
    base = hung()
    kernel = KernelName(name, name)
    frame = Frame(pc=Address(1), library=name, function=name, file=name, line=1)
    evidence = chain(("thread", name), ("kernel", name), loops_to=0)
    return replace(
        base,
        process=Process(pid=1, command=name, environment={"HSA_TOOLS_LIB": name}),
        findings=(finding(evidence, summary=f"Kernel {name} hangs.", next_step=f"{name} is to blame."),),
        hints=(Hint("profiler", name),),
        gaps=(Gap("library", name, name, name),),
        warnings=(name,),
        runtime=replace(base.runtime, path=name),
        agents=(replace(base.agents[0], name=name),),
        queues=(queue(0, [dispatch(0, kernel)]),),
        threads=(
            Thread(tid=1, role="application", frames=(frame,), python_frames=(PythonFrame(name, name, 1),)),
        ),
        kernels=(replace(base.kernels[0], symbol=name, name=name),),
        wave_groups=(replace(base.wave_groups[0], kernel=kernel),),
        libraries=(replace(base.libraries[0], path=name),),
    )
