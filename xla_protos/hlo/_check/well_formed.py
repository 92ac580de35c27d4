"""Says what is wrong with one instruction's form, one shape or one literal, seen by itself.

Each message reads as the rest of a sentence about the instruction.
"""

import math
from collections.abc import Iterator
from functools import lru_cache

from xla_protos._core.schema.errors import excerpt
from xla_protos._elements import ELEMENTS, TUPLE, UNBOUNDED_SIZE
from xla_protos.hlo._base.shape_trees import compatible, leaves
from xla_protos.hlo._base.types import InstructionPb, ShapePb
from xla_protos.pb2.xla.xla_data_pb2 import LiteralProto


def _by_opcode(opcodes_by_count: dict[int, str]) -> dict[str, int]:
    return {opcode: count for count, text in opcodes_by_count.items() for opcode in text.split()}


# These counts hold in every release. An opcode that is not listed may take any number.
_OPERANDS = _by_opcode(
    {
        0: "constant iota parameter partition-id replica-id rng-get-and-update-state",
        1: """abs acos acosh all-gather-done all-reduce-done asin asinh async-done atanh bitcast
            bitcast-convert broadcast cbrt ceil cholesky collective-permute-done convert copy
            copy-done copy-start cosh cosine count-leading-zeros erf exponential
            exponential-minus-one fft floor get-dimension-size get-tuple-element imag infeed
            is-finite log log-plus-one logistic negate not opt-barrier popcnt real recv recv-done
            reduce-precision reshape reverse rng-bit-generator round-nearest-afz round-nearest-even
            rsqrt send-done sign sine sinh slice sqrt tan tanh topk transpose while""",
        2: """add add-dependency and atan2 compare complex divide gather maximum minimum multiply or
            outfeed pad power remainder send set-dimension-size shift-left shift-right-arithmetic
            shift-right-logical stochastic-convert subtract triangular-solve xor""",
        3: "batch-norm-training clamp select select-and-scatter",
    }
)
_MIN_OPERANDS = _by_opcode(
    {
        1: "concatenate dynamic-slice sort",
        2: "conditional convolution dot dynamic-update-slice reduce reduce-window",
        3: "scatter",
    }
)
_CALLEES = _by_opcode(
    {
        1: """all-reduce all-reduce-start async-start call fusion map reduce reduce-scatter
            reduce-window scan scatter sort""",
        2: "select-and-scatter while",
    }
)
# The attributes without which XLA refuses an instruction. Of `dimensions`, it needs exactly one.
_ONE_DIMENSION = """all-gather all-gather-start concatenate get-dimension-size iota reduce-scatter
    scan set-dimension-size sort"""
REQUIRED_ATTRIBUTES = {opcode: ["dimensions"] for opcode in _ONE_DIMENSION.split()} | {
    "compare": ["comparison_direction"],
    "convolution": ["window", "convolution_dimension_numbers"],
    "dot": ["dot_dimension_numbers"],
    "fusion": ["fusion_kind"],
    "gather": ["gather_dimension_numbers"],
    "pad": ["padding_config"],
    "ragged-dot": ["ragged_dot_dimension_numbers"],
    "scaled-dot": ["dot_dimension_numbers"],
    "scatter": ["scatter_dimension_numbers"],
}


@lru_cache(maxsize=1024)
def arity_faults(opcode: str, operands: int, callees: int) -> list[str]:
    faults = []
    if not opcode:
        faults.append("has no opcode")
    needed = _OPERANDS.get(opcode, max(operands, _MIN_OPERANDS.get(opcode, 0)))
    if operands != needed:
        faults.append(f"has {operands} operands, but {excerpt(opcode)} takes {needed}")
    needed = operands - 1 if opcode == "conditional" else _CALLEES.get(opcode, callees)
    if callees != needed:
        faults.append(f"calls {callees} computations, but this {excerpt(opcode)} takes {needed}")
    return faults


def attribute_faults(instruction: InstructionPb) -> Iterator[str]:
    for name in REQUIRED_ATTRIBUTES[instruction.opcode]:
        value = getattr(instruction, name)
        if name == "dimensions":
            if len(value) != 1:
                yield f"has {len(value)} dimensions, but {excerpt(instruction.opcode)} takes 1"
        elif not (value if isinstance(value, str) else instruction.HasField(name)):  # type: ignore[arg-type]
            yield f"has no {name}"


def shape_faults(shape: ShapePb) -> Iterator[str]:
    if not shape.element_type:
        yield "has no shape, or one with no element_type"
        return
    if shape.element_type == TUPLE and shape.HasField("layout"):
        yield "has a tuple shape with a layout"
    for _, leaf in leaves(shape):
        sizes = leaf.dimensions[:]
        if not leaf.element_type:
            yield "has a shape in its tuple with no element_type"
        if any(UNBOUNDED_SIZE < size < 0 for size in sizes):
            yield f"has a shape with the negative dimensions {excerpt(sizes)}"
        if len(leaf.is_dynamic_dimension) not in (0, len(sizes)):
            yield f"has a shape whose is_dynamic_dimension doesn't fit {len(sizes)} dimensions"
        order = leaf.layout.minor_to_major[:]
        if leaf.HasField("layout") and sorted(order) != list(range(len(sizes))):
            yield f"has the minor_to_major {excerpt(order)} for {len(sizes)} dimensions"


def literal_faults(literal: LiteralProto, expected: ShapePb) -> Iterator[str]:
    shape = literal.shape
    if not compatible(shape, expected):
        yield "has a literal of another shape than its own"
    elif shape.element_type == TUPLE:
        if len(literal.tuple_literals) != len(shape.tuple_shapes):
            yield "has a literal whose tuple_literals don't fit its shape"
        for part, part_shape in zip(literal.tuple_literals, expected.tuple_shapes, strict=False):
            yield from literal_faults(part, part_shape)
    elif element := ELEMENTS.get(shape.element_type):
        order = shape.layout.minor_to_major[:]
        if not shape.HasField("layout"):
            yield "has a literal with no layout"
        elif not expected.HasField("layout") or order != expected.layout.minor_to_major[:]:
            yield "has a literal of another layout than its own"
        data = getattr(literal, element.field)
        numbers_per_element = 2 if element.dtype.startswith("complex") else 1
        count = len(data) / (element.size if isinstance(data, bytes) else numbers_per_element)
        if count != math.prod(shape.dimensions):
            yield f"has a literal with {count:g} elements, which don't fit its shape"
