"""CUPTI's callbacks for each processor, in an emulator."""

import struct

import pytest
import unicorn
from unicorn import arm64_const as arm
from unicorn import x86_const as x86

from devexplorer.resolver.cupti.callbacks import BUFFER_BYTES, LISTINGS, State, linked

LEND, TAKE, MALLOC, END, STATE, ANSWER, STACK = range(0x1000, 0x8000, 0x1000)
FIRST, SECOND = 2**40, 2**41


class Emulator:
    """It allows two buffers. Its malloc gives `addresses` in turn, and spoils what C lets it."""

    def __init__(self, processor, *addresses):
        self._is_x86, self._addresses = processor == "x86_64", list(addresses)
        if self._is_x86:
            self.cpu = unicorn.Uc(unicorn.UC_ARCH_X86, unicorn.UC_MODE_64)
            names = ("RDI", "RSI", "RDX", "RCX", "R8", "R9", "R10", "R11")
            self._scratch = [getattr(x86, f"UC_X86_REG_{name}") for name in names]
            self._result, self._stack = x86.UC_X86_REG_RAX, x86.UC_X86_REG_RSP
        else:
            self.cpu = unicorn.Uc(unicorn.UC_ARCH_ARM64, unicorn.UC_MODE_ARM)
            self.cpu.ctl_set_cpu_model(arm.UC_CPU_ARM64_MAX)
            self._scratch = [getattr(arm, f"UC_ARM64_REG_X{n}") for n in range(18)]
            self._result, self._stack = arm.UC_ARM64_REG_X0, arm.UC_ARM64_REG_SP
        self._return_bytes = 8 * self._is_x86  # what a call puts on the stack
        self.cpu.mem_map(0, 2 * STACK + 0x2000)
        self.cpu.mem_write(STATE, struct.pack("<3Q", 0, 2, MALLOC))
        self.cpu.mem_write(MALLOC, bytes.fromhex(LISTINGS[processor][0].split()[-3]))  # ret
        self.cpu.hook_add(unicorn.UC_HOOK_CODE, self._malloc, begin=MALLOC, end=MALLOC)
        for address, listing in zip((LEND, TAKE), LISTINGS[processor], strict=True):
            self.cpu.mem_write(address, linked(listing, STATE))

    def _malloc(self, cpu, *_):
        assert cpu.reg_read(self._scratch[0]) == BUFFER_BYTES
        assert (cpu.reg_read(self._stack) + self._return_bytes) % 16 == 0
        for register in self._scratch:
            cpu.reg_write(register, 0xBAD << 48)
        cpu.reg_write(self._result, self._addresses.pop(0))

    def _call(self, address, *arguments):
        self.cpu.reg_write(self._stack, STACK - self._return_bytes)
        if self._is_x86:
            self.cpu.mem_write(STACK - 8, struct.pack("<Q", END))
        else:
            self.cpu.reg_write(arm.UC_ARM64_REG_LR, END)
        for pair in zip(self._scratch, arguments, strict=False):
            self.cpu.reg_write(*pair)
        self.cpu.emu_start(address + 8, END)
        assert self.cpu.reg_read(self._stack) == STACK

    def lend(self):
        self.cpu.mem_write(ANSWER, b"\xff" * 24)
        self._call(LEND, ANSWER, ANSWER + 8, ANSWER + 16)
        return struct.unpack("<3Q", self.cpu.mem_read(ANSWER, 24))

    def take(self, address):
        self._call(TAKE, 0, 0, address, BUFFER_BYTES, 400)

    def loans(self):
        return list(struct.iter_unpack("<2Q", self.cpu.mem_read(STATE + State.loans.offset, 48)))


pytestmark = pytest.mark.parametrize("processor", LISTINGS)


def test_buffers_are_lent_in_turn_and_then_refused(processor):
    cupti = Emulator(processor, FIRST, SECOND)
    lent = [cupti.lend() for _ in range(3)]
    assert lent == [(FIRST, BUFFER_BYTES, 0), (SECOND, BUFFER_BYTES, 0), (0, 0, 0)]
    assert cupti.loans() == [(FIRST, 0), (SECOND, 0), (0, 0)]


def test_without_memory_nothing_is_lent_or_taken(processor):
    cupti = Emulator(processor, 0)
    assert cupti.lend() == (0, 0, 0)
    cupti.take(0)
    assert cupti.loans() == [(0, 0)] * 3


@pytest.mark.parametrize(
    ("lent", "taken", "marks"),
    [
        ((FIRST, SECOND), FIRST, [401, 0, 0]),
        ((FIRST, SECOND), SECOND, [0, 401, 0]),
        ((FIRST, SECOND), FIRST + 8, [0, 0, 0]),
        ((FIRST, FIRST), FIRST, [0, 401, 0]),  # another profiler freed it in between
    ],
)
def test_a_returned_buffer_is_marked_unless_it_is_another_profilers(processor, lent, taken, marks):
    cupti = Emulator(processor, *lent)
    for _ in range(1000):  # the count goes on past the allowance, and the search must not
        cupti.lend()
    cupti.cpu.mem_write(STATE + State.loans.offset + 32, struct.pack("<Q", taken))
    cupti.take(taken)
    assert [mark for _, mark in cupti.loans()] == marks
