"""Sixteen float32 values as one, in LLVM's vector type, which it fits to any CPU.

The compiler may not reorder a sum (see jit.py), so it cannot vectorise one. Here the order is written out.
"""

import operator
from typing import Any

import numba
from llvmlite import ir
from numba.core import cgutils
from numba.extending import lower_builtin, models, register_model, type_callable

from npgpt_kernels.cpu.jit import Float, call, f32, kernel, llvm
from npgpt_kernels.interface import Array

LANES = 16
WORD = ir.IntType(32)
FLOATS, WORDS = ir.VectorType(ir.FloatType(), LANES), ir.VectorType(WORD, LANES)


class Vector(numba.types.Type):  # type: ignore[misc]
    pass


VECTOR = Vector("Vector")
register_model(Vector)(lambda manager, kind: models.PrimitiveModel(manager, kind, FLOATS))
type_callable(operator.add)(lambda _: lambda a, b: VECTOR if a == b == VECTOR else None)
lower_builtin(operator.add, Vector, Vector)(lambda _, builder, __, values: builder.fadd(*values))


# These write instructions, for the functions below and for the bf16 product.


def repeated(builder: Any, value: Any) -> Any:
    first = builder.insert_element(ir.VectorType(value.type, LANES)(None), value, WORD(0))
    return builder.shuffle_vector(first, first, WORDS(None))


def first_lanes(builder: Any, count: Any) -> Any:
    return builder.icmp_signed("<", WORDS(list(range(LANES))), repeated(builder, builder.trunc(count, WORD)))


def read(builder: Any, address: Any, count: Any, bf16: bool = False) -> Any:
    """Up to `count` values, and then zeros. Masks are slow on some CPUs, so only an edge uses one."""
    kind, name = (ir.VectorType(ir.IntType(16), LANES), "v16i16") if bf16 else (FLOATS, "v16f32")
    pointer, result = builder.inttoptr(address, kind.as_pointer()), cgutils.alloca_once(builder, kind)
    with builder.if_else(builder.icmp_signed(">=", count, count.type(LANES)), likely=True) as (whole, edge):
        with whole:
            builder.store(builder.load(pointer, align=2), result)
        with edge:
            masked = pointer, WORD(2), first_lanes(builder, count), kind(None)
            builder.store(call(builder, f"llvm.masked.load.{name}.p0", kind, *masked), result)
    if bf16:  # the upper half of a float32
        return builder.bitcast(builder.shl(builder.zext(builder.load(result), WORDS), WORDS(16)), FLOATS)
    return builder.load(result)


def write(builder: Any, address: Any, count: Any, value: Any) -> None:
    pointer = builder.inttoptr(address, FLOATS.as_pointer())
    with builder.if_else(builder.icmp_signed(">=", count, count.type(LANES)), likely=True) as (whole, edge):
        with whole:
            builder.store(value, pointer, align=4)
        with edge:
            masked = value, pointer, WORD(4), first_lanes(builder, count)
            call(builder, "llvm.masked.store.v16f32.p0", ir.VoidType(), *masked)


def locate(context: Any, builder: Any, kind: Any, array: Any, index: list[Any]) -> tuple[Any, Any]:
    """The address of an element, and how many elements its row has from there on. Rows are contiguous."""
    fields = context.make_array(kind)(context, builder, array)
    strides = [*cgutils.unpack_tuple(builder, fields.strides)[:-1], index[-1].type(kind.dtype.bitwidth // 8)]
    address = builder.ptrtoint(fields.data, index[-1].type)
    for place, stride in zip(index, strides, strict=True):
        address = builder.add(address, builder.mul(place, stride))
    return address, builder.sub(builder.extract_value(fields.shape, kind.ndim - 1), index[-1])


# These are called in kernels. An index is a tuple, and is not checked.


@llvm
def load(_: Any, array: Any, index: Any) -> Any:
    """A vector from there on, with zeros past the row's end. An array of uint16 holds bf16."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        place = locate(context, builder, array, values[0], cgutils.unpack_tuple(builder, values[1]))
        return read(builder, *place, bf16=array.dtype == numba.uint16)

    return VECTOR(array, numba.types.UniTuple(numba.int64, array.ndim)), generate


@llvm
def load_whole(_: Any, array: Any, index: Any) -> Any:
    """`load`, where the row is known to have a whole vector left."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        address, count = locate(context, builder, array, values[0], cgutils.unpack_tuple(builder, values[1]))
        return read(builder, address, count.type(LANES), bf16=array.dtype == numba.uint16)

    return VECTOR(array, numba.types.UniTuple(numba.int64, array.ndim)), generate


@llvm
def prefetch(_: Any, array: Any, index: Any) -> Any:
    """Start an element on its way to the second-level cache. An index past the end does no harm."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        address, _ = locate(context, builder, array, values[0], cgutils.unpack_tuple(builder, values[1]))
        pointer = builder.inttoptr(address, cgutils.voidptr_t)
        call(builder, "llvm.prefetch.p0", ir.VoidType(), pointer, WORD(0), WORD(2), WORD(1))

    return numba.void(array, numba.types.UniTuple(numba.int64, array.ndim)), generate


@llvm
def store(_: Any, array: Any, index: Any, vector: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        place = locate(context, builder, array, values[0], cgutils.unpack_tuple(builder, values[1]))
        write(builder, *place, values[2])

    return numba.void(array, numba.types.UniTuple(numba.int64, array.ndim), VECTOR), generate


@llvm
def splat(_: Any, value: Any) -> Any:
    return VECTOR(numba.float32), lambda _, builder, __, values: repeated(builder, values[0])


@llvm
def each(_: Any, array: Any, index: Any) -> Any:
    """One element of a float32 array, in each lane."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        address, _ = locate(context, builder, array, values[0], cgutils.unpack_tuple(builder, values[1]))
        return repeated(builder, builder.load(builder.inttoptr(address, FLOATS.element.as_pointer())))

    return VECTOR(array, numba.types.UniTuple(numba.int64, array.ndim)), generate


@llvm
def lane_sum(_: Any, vector: Any) -> Any:
    """Half onto half, until one is left."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        (x,) = values
        while half := x.type.count // 2:
            lanes = ir.VectorType(WORD, half)
            halves = (builder.shuffle_vector(x, x, lanes(list(range(n, n + half)))) for n in (0, half))
            x = builder.fadd(*halves)
        return builder.extract_element(x, WORD(0))

    return numba.float32(VECTOR), generate


@llvm
def multiply_add(_: Any, a: Any, b: Any, c: Any) -> Any:
    """a · b + c, in one instruction where the CPU has it."""
    return VECTOR(VECTOR, VECTOR, VECTOR), (
        lambda _, builder, __, values: call(builder, "llvm.fmuladd.v16f32", FLOATS, *values)
    )


@kernel
def total(x: Array) -> Float:
    sums = splat(f32(0))
    for j in range(0, len(x), LANES):
        sums = sums + load(x, (j,))
    return lane_sum(sums)


@kernel
def dot(x: Array, y: Array) -> Float:
    sums = splat(f32(0))
    for j in range(0, len(x), LANES):
        sums = multiply_add(load(x, (j,)), load(y, (j,)), sums)
    return lane_sum(sums)
