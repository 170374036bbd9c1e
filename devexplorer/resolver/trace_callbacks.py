"""CUPTI's two buffer callbacks, in machine code.

CUPTI calls them while it holds a lock that every launch needs. One written in Python would wait
there for the GIL, and so hang the process as soon as a thread launched work while holding the GIL.
Shipping these few instructions keeps the package free of a compiler. In C they would be:

    void lend(char **buffer, size_t *size, size_t *most_records) {
        size_t offset = atomic_fetch_add(&state->taken, SLOT_BYTES);
        *buffer = NULL, *size = 0, *most_records = 0;
        if (offset < state->length) *buffer = state->base + offset + 8, *size = SLOT_BYTES - 8;
    }
    void take(void *context, unsigned stream, char *buffer, size_t size, size_t used) {
        if ((size_t)(buffer - state->base) < state->length) ((size_t *)buffer)[-1] = used + 1;
    }

Each finds the address of `state` in the eight bytes before its first instruction.
"""

import ctypes
import mmap
import os
import struct

SLOT_BYTES, HEADER_BYTES = 0x10000, 8


class State(ctypes.Structure):
    _fields_ = tuple((name, ctypes.c_uint64) for name in ("taken", "length", "base"))


# Each line is an instruction's bytes, then its source for GNU as (Intel syntax; Armv8.1).
_LEND_X86 = """
    488b0df1ffffff  mov rcx, [rip - 15]
    b800000100      mov eax, 0x10000
    f0480fc101      lock xadd [rcx], rax
    4531c0          xor r8d, r8d
    4c8907          mov [rdi], r8
    4c8906          mov [rsi], r8
    4c8902          mov [rdx], r8
    483b4108        cmp rax, [rcx + 8]
    7312            jae done
    48034110        add rax, [rcx + 16]
    4883c008        add rax, 8
    488907          mov [rdi], rax
    48c706f8ff0000  mov qword ptr [rsi], 0xfff8
    c3              done: ret
"""
_TAKE_X86 = """
    488b0df1ffffff  mov rcx, [rip - 15]
    4889d0          mov rax, rdx
    482b4110        sub rax, [rcx + 16]
    483b4108        cmp rax, [rcx + 8]
    7307            jae done
    49ffc0          inc r8
    4c8942f8        mov [rdx - 8], r8
    c3              done: ret
"""
_LEND_ARM = """
    c9ffff58  ldr x9, . - 8
    2a00a0d2  mov x10, 0x10000
    2b01eaf8  ldaddal x10, x11, [x9]
    1f0000f9  str xzr, [x0]
    3f0000f9  str xzr, [x1]
    5f0000f9  str xzr, [x2]
    2cb540a9  ldp x12, x13, [x9, 8]
    7f010ceb  cmp x11, x12
    c2000054  b.hs done
    6b010d8b  add x11, x11, x13
    6b210091  add x11, x11, 8
    4a2100d1  sub x10, x10, 8
    0b0000f9  str x11, [x0]
    2a0000f9  str x10, [x1]
    c0035fd6  done: ret
"""
_TAKE_ARM = """
    c9ffff58  ldr x9, . - 8
    2cb540a9  ldp x12, x13, [x9, 8]
    4b000dcb  sub x11, x2, x13
    7f010ceb  cmp x11, x12
    82000054  b.hs done
    84040091  add x4, x4, 1
    422000d1  sub x2, x2, 8
    44fc9fc8  stlr x4, [x2]
    c0035fd6  done: ret
"""
LISTINGS = {"x86_64": (_LEND_X86, _TAKE_X86), "aarch64": (_LEND_ARM, _TAKE_ARM)}


def linked(listing: str, state_address: int) -> bytes:
    code = "".join(line.split()[0] for line in listing.strip().splitlines())
    return struct.pack("<Q", state_address) + bytes.fromhex(code)


def install(processor: str) -> tuple[State, list[ctypes.c_void_p]]:
    """The state, and the addresses of `lend` and `take`. Raises OSError where that is forbidden."""
    state_page, *pages = (mmap.mmap(-1, mmap.PAGESIZE, mmap.MAP_PRIVATE) for _ in range(3))
    for page in (state_page, *pages):  # CUPTI may call back even while Python shuts down
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(page))
    protect = ctypes.CDLL(None, use_errno=True).mprotect
    for page, listing in zip(pages, LISTINGS[processor], strict=True):
        page.write(linked(listing, address_of(state_page)))
        where = ctypes.c_void_p(address_of(page))
        if protect(where, ctypes.c_size_t(len(page)), mmap.PROT_READ | mmap.PROT_EXEC):
            raise OSError(os.strerror(ctypes.get_errno()))
    return State.from_buffer(state_page), [ctypes.c_void_p(address_of(page) + 8) for page in pages]


def address_of(memory: mmap.mmap) -> int:
    return ctypes.addressof(ctypes.c_char.from_buffer(memory))
