"""The CPU kernels' own LLVM on processors that no test runs on."""

from unittest import mock

import numba
import numpy as np
import pytest
from llvmlite import binding

import torchbudget as tb
from torchbudget.engines import simd
from torchbudget.engines.rules import RULES, cpu


def test_a_rule_compiles_where_llvm_knows_no_features_of_the_processor():
    program = RULES[tb.BBQ(2)._rule.number].program
    with mock.patch.object(binding, "get_host_cpu_features", side_effect=RuntimeError):
        assert cpu.machine_code.__wrapped__(program).exact


@pytest.mark.parametrize("triple", ["arm64-apple-darwin", "x86_64-pc-windows-msvc"])
def test_the_packs_use_no_instruction_of_one_processor(triple):
    # With no reference counts, which numba itself lowers for the host.
    compiled = numba.njit((numba.float64[::1], numba.int64), _nrt=False)(every_kind_of_instruction)
    emitted = compiled.inspect_llvm(compiled.signatures[0])
    assert "llvm.x86" not in emitted
    binding.initialize_all_targets()
    binding.initialize_all_asmprinters()
    try:
        machine = binding.Target.from_triple(triple).create_target_machine()
    except RuntimeError:
        pytest.skip("this llvmlite has no such target")
    module = binding.parse_assembly(emitted)
    module.triple, module.data_layout = triple, str(machine.target_data)
    assert machine.emit_object(module)


def every_kind_of_instruction(cells, count):
    pack = simd.running_total(simd.excess(simd.load_up_to(cells, 0, count), 1.0))
    half = simd.replace(simd.add_after(simd.load_half(cells, 0), count, 1.0), count, np.inf)
    simd.prefetch(cells, count)
    simd.store_up_to(cells, 0, count, simd.multiply_add(simd.magnitudes(pack), 2.0, pack))
    bits = simd.count_bits(simd.bits_below(pack, 0.5)) + simd.first_at_most(half, 0.5)
    return simd.least(half) + simd.total(pack) + bits
