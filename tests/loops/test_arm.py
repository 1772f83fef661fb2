"""Arm's loops, as far as another processor can check them."""

import llvmlite.binding as llvm
import pytest

from chunkdist.engine.screens.products import TERMS, _test
from chunkdist.loops import reduce, screen, vector
from chunkdist.loops.numerics import FLOAT32, FLOAT64


@pytest.fixture
def on_arm(monkeypatch):
    """Call it with whether NumPy finds the dot product. LLVM then reports what it does on Linux."""

    def pretend(has_dot_product):
        features = llvm.FeatureMap({"neon": True, "fp-armv8": True, "crc": True})
        monkeypatch.setattr(llvm, "get_host_cpu_name", lambda: "generic")
        monkeypatch.setattr(llvm, "get_host_cpu_features", lambda: features)
        monkeypatch.setitem(vector.__cpu_features__, "ASIMDDP", has_dot_product)
        cpu = vector.processor.__wrapped__()
        for module in (reduce, screen):
            monkeypatch.setattr(module, "processor", lambda: cpu)
        return cpu

    return pretend


def test_the_dot_product_is_used_where_it_is_there(on_arm):
    on_arm(False)
    assert screen.byte_products() is None
    on_arm(True)
    assert screen.byte_products().instruction == "sdot"


def test_the_loops_compile_for_aarch64(on_arm, monkeypatch):
    cpu = on_arm(True)
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    machine = llvm.Target.from_triple("aarch64-linux-gnu").create_target_machine(
        cpu.name, cpu.features
    )
    monkeypatch.setattr(
        vector.Code, "compile", lambda code: machine.emit_assembly(llvm.parse_assembly(code.text))
    )
    for codes, instruction in [(screen.INT8, "sdot"), (FLOAT32, "fmla"), (FLOAT64, "fmla")]:
        arguments = _test(False, False, True), codes, TERMS, screen.shape_for(codes)
        assert instruction in screen.screen_loop.__wrapped__(*arguments)
    assert "fmla" in reduce._tile_loop.__wrapped__(reduce.PRODUCT, "add", FLOAT64, 0, 0, 32)
    assert "fmla" in reduce._pair_loop.__wrapped__(reduce.PRODUCT, "add", (FLOAT32, FLOAT64), 0)
