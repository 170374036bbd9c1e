"""CUPTI's callbacks for each processor, in an emulator."""

import struct

import pytest
import unicorn
from unicorn import arm64_const as arm
from unicorn import x86_const as x86

from devexplorer.resolver.trace_callbacks import LISTINGS, SLOT_BYTES, linked

LEND, TAKE, END, STATE, ANSWER, STACK, BASE = 0x1000, 0x2000, 0x3000, 0x4000, 0x5000, 0x6000, 2**20


def emulate(processor):
    """The emulator, with room for two slots, and a function that calls into it."""
    if processor == "x86_64":
        cpu = unicorn.Uc(unicorn.UC_ARCH_X86, unicorn.UC_MODE_64)
        registers = [getattr(x86, f"UC_X86_REG_{n}") for n in ("RDI", "RSI", "RDX", "RCX", "R8")]
        return_through = x86.UC_X86_REG_RSP, STACK
    else:
        cpu = unicorn.Uc(unicorn.UC_ARCH_ARM64, unicorn.UC_MODE_ARM)
        cpu.ctl_set_cpu_model(arm.UC_CPU_ARM64_MAX)
        registers = [getattr(arm, f"UC_ARM64_REG_X{n}") for n in range(5)]
        return_through = arm.UC_ARM64_REG_LR, END
    cpu.mem_map(0, 2 * BASE)
    cpu.mem_write(STACK, struct.pack("<Q", END))
    cpu.mem_write(STATE, struct.pack("<3Q", 0, 2 * SLOT_BYTES, BASE))
    for address, listing in zip((LEND, TAKE), LISTINGS[processor], strict=True):
        cpu.mem_write(address, linked(listing, STATE))

    def call(address, *arguments):
        for pair in (return_through, *zip(registers, arguments, strict=False)):
            cpu.reg_write(*pair)
        cpu.emu_start(address + 8, END)

    return cpu, call


@pytest.mark.parametrize("processor", LISTINGS)
def test_slots_are_lent_in_turn_and_then_refused(processor):
    cpu, call = emulate(processor)
    size = SLOT_BYTES - 8
    for expected in ((BASE + 8, size, 0), (BASE + SLOT_BYTES + 8, size, 0), (0, 0, 0)):
        cpu.mem_write(ANSWER, b"\xff" * 24)
        call(LEND, ANSWER, ANSWER + 8, ANSWER + 16)
        assert struct.unpack("<3Q", cpu.mem_read(ANSWER, 24)) == expected


@pytest.mark.parametrize("processor", LISTINGS)
@pytest.mark.parametrize(("slot", "header"), [(0, 401), (1, 401), (-1, 0), (2, 0)])
def test_a_returned_buffer_is_marked_unless_it_is_another_profilers(processor, slot, header):
    cpu, call = emulate(processor)
    call(TAKE, 0, 0, BASE + slot * SLOT_BYTES + 8, SLOT_BYTES - 8, 400)
    assert struct.unpack("<Q", cpu.mem_read(BASE + slot * SLOT_BYTES, 8)) == (header,)
