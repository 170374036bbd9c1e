"""CUPTI's two buffer callbacks, in machine code.

CUPTI calls them while it holds a lock that every launch needs. One written in Python would wait
there for the GIL, and so hang the process as soon as a thread launched work while holding the GIL.
Shipping these few instructions keeps the package free of a compiler. In C they would be:

    void lend(char **buffer, size_t *size, size_t *most_records) {
        size_t n = atomic_fetch_add(&state->asked, 1);
        *buffer = NULL, *size = 0, *most_records = 0;
        if (n < state->most && (*buffer = state->malloc(BUFFER_BYTES)))
            state->loans[n].address = *buffer, *size = BUFFER_BYTES;
    }
    void take(void *context, unsigned stream, char *buffer, size_t size, size_t used) {
        for (size_t n = min(state->asked, state->most); buffer && n--;)
            if (state->loans[n].address == buffer) { state->loans[n].returned = used + 1; return; }
    }

Each finds the address of `state` in the eight bytes before its first instruction.

A profiler that starts during a trace is handed the buffers that are out, and JAX's frees them as
its own. So they come from `malloc`, and what is known of them is kept apart, in `state`.
"""

import ctypes
import mmap
import os
import struct

BUFFER_BYTES = 0x10000  # JAX's profiler reuses one as 32 KiB, so never less than that
MOST_BUFFERS = 2**17


class Loan(ctypes.Structure):
    """`returned` is 0 while the buffer is out; then one more than the bytes used."""

    _fields_ = (("address", ctypes.c_uint64), ("returned", ctypes.c_uint64))


class State(ctypes.Structure):
    _fields_ = (
        *((name, ctypes.c_uint64) for name in ("asked", "most", "malloc")),
        ("loans", Loan * MOST_BUFFERS),
    )


# Each line is an instruction's bytes, then its source for GNU as (Intel syntax; Armv8.1).
_LEND_X86 = """
    488b0df1ffffff  mov rcx, [rip - 15]
    31c0            xor eax, eax
    488907          mov [rdi], rax
    488906          mov [rsi], rax
    488902          mov [rdx], rax
    ffc0            inc eax
    f0480fc101      lock xadd [rcx], rax
    483b4108        cmp rax, [rcx + 8]
    7329            jae done
    48c1e004        shl rax, 4
    488d440118      lea rax, [rcx + rax + 24]
    50              push rax
    57              push rdi
    56              push rsi
    bf00000100      mov edi, 0x10000
    ff5110          call [rcx + 16]
    5e              pop rsi
    5f              pop rdi
    59              pop rcx
    4885c0          test rax, rax
    740d            jz done
    488901          mov [rcx], rax
    488907          mov [rdi], rax
    48c70600000100  mov qword ptr [rsi], 0x10000
    c3              done: ret
"""
_TAKE_X86 = """
    488b0df1ffffff  mov rcx, [rip - 15]
    4885d2          test rdx, rdx
    7425            jz done
    488b01          mov rax, [rcx]
    483b4108        cmp rax, [rcx + 8]
    480f474108      cmova rax, [rcx + 8]
    48c1e004        shl rax, 4
    4883e810        next: sub rax, 16
    720f            jb done
    483b540118      cmp rdx, [rcx + rax + 24]
    75f3            jne next
    49ffc0          inc r8
    4c89440120      mov [rcx + rax + 32], r8
    c3              done: ret
"""
_LEND_ARM = """
    c9ffff58  ldr x9, . - 8
    1f0000f9  str xzr, [x0]
    3f0000f9  str xzr, [x1]
    5f0000f9  str xzr, [x2]
    2a0080d2  mov x10, 1
    2b01eaf8  ldaddal x10, x11, [x9]
    2cb540a9  ldp x12, x13, [x9, 8]
    7f010ceb  cmp x11, x12
    a2010054  b.hs done
    2b110b8b  add x11, x9, x11, lsl 4
    eb7bbea9  stp x11, x30, [sp, -32]!
    e00701a9  stp x0, x1, [sp, 16]
    2000a0d2  mov x0, 0x10000
    a0013fd6  blr x13
    e20741a9  ldp x2, x1, [sp, 16]
    eb7bc2a8  ldp x11, x30, [sp], 32
    a00000b4  cbz x0, done
    600d00f9  str x0, [x11, 24]
    400000f9  str x0, [x2]
    2a00a0d2  mov x10, 0x10000
    2a0000f9  str x10, [x1]
    c0035fd6  done: ret
"""
_TAKE_ARM = """
    c9ffff58  ldr x9, . - 8
    a20100b4  cbz x2, done
    2b3140a9  ldp x11, x12, [x9]
    7f010ceb  cmp x11, x12
    6b318c9a  csel x11, x11, x12, lo
    6b0500f1  next: subs x11, x11, 1
    03010054  b.lo done
    2a110b8b  add x10, x9, x11, lsl 4
    4c0d40f9  ldr x12, [x10, 24]
    9f0102eb  cmp x12, x2
    61ffff54  b.ne next
    84040091  add x4, x4, 1
    4a810091  add x10, x10, 32
    44fd9fc8  stlr x4, [x10]
    c0035fd6  done: ret
"""
LISTINGS = {"x86_64": (_LEND_X86, _TAKE_X86), "aarch64": (_LEND_ARM, _TAKE_ARM)}


def linked(listing: str, state_address: int) -> bytes:
    code = "".join(line.split()[0] for line in listing.strip().splitlines())
    return struct.pack("<Q", state_address) + bytes.fromhex(code)


def install(processor: str) -> tuple[State, list[ctypes.c_void_p]]:
    """The state, and the addresses of `lend` and `take`. Raises OSError where that is forbidden."""
    sizes = ctypes.sizeof(State), mmap.PAGESIZE, mmap.PAGESIZE
    shared, *pages = (mmap.mmap(-1, size, mmap.MAP_PRIVATE) for size in sizes)
    for memory in (shared, *pages):  # CUPTI may call back even while Python shuts down
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(memory))
    libc, state = ctypes.CDLL(None, use_errno=True), State.from_buffer(shared)
    state.malloc = ctypes.cast(libc.malloc, ctypes.c_void_p).value
    for page, listing in zip(pages, LISTINGS[processor], strict=True):
        page.write(linked(listing, ctypes.addressof(state)))
        where = ctypes.c_void_p(_address_of(page))
        if libc.mprotect(where, ctypes.c_size_t(len(page)), mmap.PROT_READ | mmap.PROT_EXEC):
            raise OSError(os.strerror(ctypes.get_errno()))
    return state, [ctypes.c_void_p(_address_of(page) + 8) for page in pages]


def _address_of(memory: mmap.mmap) -> int:
    return ctypes.addressof(ctypes.c_char.from_buffer(memory))
