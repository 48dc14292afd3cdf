"""Runs inside gdb, and prints what gdb makes of a process as one line of JSON."""

import json

import gdb

REGISTERS = ["rip", "rsp", "rbp", "rax", "rbx", "rcx", "rdx", "rsi", "rdi", *(f"r{n}" for n in range(8, 16))]
STACK_BYTES = 2048


def answer(value):
    print("answer:", json.dumps(value))


def backtrace(thread):
    thread.switch()
    frames, frame = [], gdb.newest_frame()
    while frame:
        if frame.type() != gdb.TAILCALL_FRAME:
            source = frame.find_sal()
            frames.append([frame.pc(), frame.name(), source.symtab and source.symtab.filename, source.line])
        frame = frame.older()
    return frames


def offsets(kind, prefix="", start=0, depth=2):
    """Of members and members' members, by dotted path. Own members hide inherited ones."""
    found = {}
    for field in sorted(kind.fields(), key=lambda field: not field.is_base_class):
        if not hasattr(field, "bitpos") or field.bitpos is None or field.bitsize or field.artificial:
            continue
        at, inner = start + field.bitpos // 8, field.type.strip_typedefs()
        compound = inner.code in (gdb.TYPE_CODE_STRUCT, gdb.TYPE_CODE_UNION)
        if field.is_base_class or not field.name:
            found.update(offsets(inner, prefix, at, depth))
        else:
            found[prefix + field.name] = at
            found.update(
                offsets(inner, f"{prefix}{field.name}.", at, depth - 1) if compound and depth else {}
            )
    return found


def describe_core(class_names):
    gdb.execute("set backtrace past-main on")
    classes = {name: gdb.lookup_type(name) for name in class_names}
    answer(
        {
            "threads": {thread.ptid[1]: backtrace(thread) for thread in gdb.selected_inferior().threads()},
            "classes": {name: [kind.sizeof, offsets(kind)] for name, kind in classes.items()},
        }
    )


def read_stack(process, start):
    """The main thread's stack starts at a random offset, so its mapping can end with this page."""
    try:
        return process.read_memory(start, STACK_BYTES)
    except gdb.MemoryError:
        return process.read_memory(start, -start % 4096)


def step(tids, count):
    """The registers and the top of the stack at each instruction that these threads run next."""
    gdb.execute("set scheduler-locking on")
    process, states = gdb.selected_inferior(), {}
    for thread in (thread for thread in process.threads() if thread.ptid[1] in tids):
        thread.switch()
        for _ in range(count):
            frame = gdb.newest_frame()
            registers = {name: int(frame.read_register(name)) % 2**64 for name in REGISTERS}
            stack = read_stack(process, registers["rsp"] - 128).hex()
            states[thread.ptid[1], registers["rip"]] = [thread.ptid[1], registers, stack]
            gdb.execute("stepi", to_string=True)
    answer(list(states.values()))
