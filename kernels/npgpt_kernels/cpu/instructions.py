"""What threads need and Numba lacks, in LLVM's instructions: atomic counters, and calls by address."""

import ctypes
import pkgutil
import sys
from typing import Any

import numba
from llvmlite import binding, ir
from numba.core import cgutils
from numba.extending import intrinsic

from npgpt_kernels.cpu.jit import call, llvm

WORD = ir.IntType(64)
TASK = ir.FunctionType(WORD, [WORD, WORD, WORD])  # (part, parts, the arguments' address) → 1 if it failed

YIELD = ctypes.windll.kernel32.SwitchToThread if sys.platform == "win32" else ctypes.CDLL(None).sched_yield  # type: ignore[attr-defined]
binding.add_symbol("npgpt_yield", ctypes.cast(YIELD, ctypes.c_void_p).value)


def cell(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    """The address of `array[index]`, where those are the first two arguments."""
    return builder.gep(context.make_array(signature.args[0])(context, builder, values[0]).data, [values[1]])


@llvm
def load(_: Any, array: Any, index: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.load_atomic(cell(context, builder, signature, values), "acquire", 8)

    return numba.int64(array, numba.int64), generate


@llvm
def store(_: Any, array: Any, index: Any, value: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        builder.store_atomic(values[2], cell(context, builder, signature, values), "release", 8)

    return numba.void(array, numba.int64, numba.int64), generate


@llvm
def add(_: Any, array: Any, index: Any, amount: Any) -> Any:
    """Returns the value from before."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.atomic_rmw("add", cell(context, builder, signature, values), values[2], "acq_rel")

    return numba.int64(array, numba.int64, numba.int64), generate


@llvm
def give_way(_: Any) -> Any:
    """Let any other thread that is waiting for this core have it."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        call(builder, "npgpt_yield", ir.IntType(32))

    return numba.void(), generate


@llvm
def call_task(_: Any, address: Any, part: Any, parts: Any, arguments: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.call(builder.inttoptr(values[0], TASK.as_pointer()), values[1:])

    return numba.int64(*[numba.int64] * 4), generate


@intrinsic(prefer_literal=True)  # type: ignore[untyped-decorator]
def as_task(_: Any, name: Any, arguments: Any) -> Any:
    """The two addresses that `call_task` takes: of the named kernel, and of its arguments on this stack."""
    kernel, types = pkgutil.resolve_name(name.literal_value), (numba.int64, numba.int64, *arguments)
    kernel.compile(types)
    compiled = kernel.overloads[types]

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        context.add_linking_libs([compiled.library])
        stored = cgutils.alloca_once_value(builder, borrowed(context, builder, arguments, values[1]))
        task = ir.Function(builder.module, TASK, builder.module.get_unique_name("task"))
        task.linkage = "internal"
        body = ir.IRBuilder(task.append_basic_block())
        part, parts, address = task.args
        given = cgutils.unpack_tuple(body, body.load(body.inttoptr(address, stored.type)))
        status, _ = context.call_internal_no_propagate(
            body, compiled.fndesc, compiled.signature, [part, parts, *given]
        )
        body.ret(body.zext(status.is_error, WORD))
        addresses = [builder.ptrtoint(pointer, WORD) for pointer in (task, stored)]
        return context.make_tuple(builder, signature.return_type, addresses)

    return numba.types.UniTuple(numba.int64, 2)(name, arguments), generate


def borrowed(context: Any, builder: Any, kind: Any, value: Any) -> Any:
    """A value whose arrays count no references, or every thread's slices would fight over one counter."""
    if isinstance(kind, numba.types.BaseTuple):
        members = zip(kind, cgutils.unpack_tuple(builder, value), strict=True)
        return context.make_tuple(builder, kind, [borrowed(context, builder, *member) for member in members])
    if isinstance(kind, numba.types.Array):
        array = context.make_array(kind)(context, builder, value)
        array.meminfo = array.meminfo.type(None)
        return array._getvalue()
    return value
