"""The steps from a kernel's bytecode to machine code: Numba's, less those that it can spare.

Numba optimises each function three times and makes machine code of it, and does so again within
every caller. Here that happens once, to a kernel that Python calls, with all that it calls inside.
"""

from copy import copy
from functools import cache
from typing import Any

import numpy as np
from llvmlite import binding as llvm
from numba import types
from numba.core import ir, typed_passes, untyped_passes
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import CompilerBase
from numba.core.compiler_machinery import FunctionPass, PassManager, register_pass
from numba.core.ir_utils import get_definition, guard
from numba.core.lowering import Lower

from fairaa_dask.numerics.compiled.primitives import SUBSTITUTES, address, parts


class KernelCompiler(CompilerBase):
    """Compiles loops over arrays. A kernel has no closures, comprehensions or `with` blocks."""

    def define_pipelines(self) -> list[PassManager]:
        state, steps = self.state, PassManager("kernel")
        library = _InnerCode if state.flags.no_compile else _MachineCode
        state.library = library(state.targetctx.codegen(), state.func_id.func_qualname)
        state.library.enable_object_caching()
        state.typingctx = _remembering(state.typingctx)
        for step in (
            untyped_passes.TranslateByteCode,
            untyped_passes.FixupArgs,
            untyped_passes.IRProcessing,
            untyped_passes.GenericRewrites,
            _Substitution,
            untyped_passes.ReconstructSSA,
            typed_passes.NopythonTypeInference,
            typed_passes.PreLowerStripPhis,
            typed_passes.IRLegalization,
            _Lowering,
            typed_passes.NoPythonBackend,
        ):
            steps.add_pass(step)
        steps.finalize()
        return [steps]


@cache
def _remembering(typing: Any) -> Any:
    """A copy of a typing context that resolves a function once for the same types of arguments."""
    known: dict[tuple[Any, ...], Any] = {}

    def resolve(function: Any, args: Any, kws: Any) -> Any:
        if kws or not all(isinstance(each, types.Type) for each in args):
            return typing.resolve_function_type(function, args, kws)
        found = known.get((function, *args)) or typing.resolve_function_type(function, args, kws)
        # The code that returns an array depends on whether its caller counts references.
        if found and not isinstance(found.return_type, types.Array):
            known[function, *args] = found
        return found

    remembering = copy(typing)
    remembering.resolve_function_type = resolve
    return remembering


@register_pass(mutates_CFG=False, analysis_only=False)
class _Substitution(FunctionPass):
    """Puts the `SUBSTITUTES` in place of the functions that they stand for."""

    @classmethod
    def name(cls) -> str:
        return "fairaa_substitution"

    def __init__(self) -> None:
        super().__init__()

    def run_pass(self, state: Any) -> bool:
        for block in state.func_ir.blocks.values():
            for assignment in block.find_insts(ir.Assign):
                value, named = assignment.value, None
                if isinstance(value, ir.Global):
                    named = value.value
                elif isinstance(value, ir.Expr) and value.op == "getattr":
                    owner = guard(get_definition, state.func_ir, value.value)
                    if isinstance(owner, ir.Global) and owner.value is np:
                        named = getattr(np, value.attr)
                if callable(named) and named in SUBSTITUTES:
                    name = f"kernel_{named.__name__}"
                    assignment.value = ir.Global(name, SUBSTITUTES[named], value.loc)
        return True


class _ShortLower(Lower):
    """Writes less LLVM code than Numba does for an array's entry and for a variable's end."""

    def delvar(self, name: str) -> None:
        model = self.context.data_model_manager[self.typeof(name)]
        if self.context.enable_nrt and model.contains_nrt_meminfo():
            super().delvar(name)

    def lower_getitem(self, resty: Any, expr: Any, value: Any, index: Any, signature: Any) -> Any:
        if (entry := self._address(value, index)) is None:
            return super().lower_getitem(resty, expr, value, index, signature)
        return self.context.unpack_value(self.builder, resty, entry)

    def lower_setitem(self, target: Any, index: Any, value: Any, signature: Any) -> Any:
        if (entry := self._address(target, index)) is None:
            return super().lower_setitem(target, index, value, signature)
        given, stored = self.typeof(value.name), self.typeof(target.name).dtype
        number = self.context.cast(self.builder, self.loadvar(value.name), given, stored)
        return self.context.pack_value(self.builder, stored, number, entry)

    def _address(self, array: Any, index: Any) -> Any:
        """None for all that is left to Numba: slices, rows, and constants such as −1 or (−1, 0)."""
        kinds = self.typeof(array.name), self.typeof(index.name)
        if not (isinstance(kinds[0], types.Array) and kinds[0].is_contig):
            return None
        places = parts(kinds[1])
        if len(places) != kinds[0].ndim or not all(
            isinstance(place, types.Integer) and getattr(place, "literal_value", 0) >= 0
            for place in places
        ):
            return None
        values = self.loadvar(array.name), self.loadvar(index.name)
        return address(self.context, self.builder, kinds, values)


@register_pass(mutates_CFG=True, analysis_only=False)
class _Lowering(typed_passes.NativeLowering):
    lowering_class = _ShortLower

    @classmethod
    def name(cls) -> str:
        return "fairaa_lowering"


class _Code(JITCodeLibrary):
    """LLVM code whose functions are not optimised one by one as they are added."""

    def add_llvm_module(self, module: Any) -> None:
        module.data_layout = self._final_module.data_layout
        self._final_module.link_in(module)


class _InnerCode(_Code):
    """The code of a kernel that only others call. It is optimised as a part of each of them."""

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True


class _MachineCode(_Code):
    """The code of a kernel that Python calls."""

    def add_ir_module(self, module: Any) -> None:
        if module.name == "wrapper":  # which unpacks Python's arguments: long, and without loops
            for function in module.functions:
                if not function.is_declaration:
                    function.attributes.add("noinline")
                    function.attributes.add("optnone")
        super().add_ir_module(module)

    def _optimize_final_module(self) -> None:
        for function in self._final_module.functions:
            # A private function that is called once is moved into its caller, and not copied.
            if function.linkage == llvm.Linkage.linkonce_odr and not function.name.startswith(
                "NRT"
            ):
                function.linkage = llvm.Linkage.internal
        options = llvm.create_pipeline_tuning_options(speed_level=2)
        # The loops that gain by unrolling are written so. The others only get longer to compile.
        options.loop_vectorization, options.loop_unrolling = True, False
        builder = llvm.create_pass_builder(self._codegen._tm, options)
        # A loop is vectorised only if it no longer counts references, so those are pruned first.
        first, rest = llvm.create_new_module_pass_manager(), builder.getModulePassManager()
        first.add_sroa_pass()
        first.add_simplify_cfg_pass()
        first.add_instruction_combine_pass()
        for passes in (first, rest):
            passes.add_refprune_pass()
            passes.run(self._final_module, builder)
