"""The rules that one instruction keeps by itself. Each function yields what is wrong."""

import math
from collections.abc import Iterator

from xla_protos._schema.elements import ELEMENTS, TUPLE
from xla_protos._schema.errors import excerpt
from xla_protos._schema.pool import Proto
from xla_protos.hlo._shape_trees import compatible, leaves

_UNBOUNDED = -(2**63)


def _by_opcode(*opcodes: str) -> dict[str, int]:
    return {opcode: count for count, text in enumerate(opcodes) for opcode in text.split()}


# Opcodes that take 0, 1, 2 and 3 operands in every release. Any other may take any number.
_OPERANDS = _by_opcode(
    "constant iota parameter partition-id replica-id rng-get-and-update-state",
    """abs acos acosh all-gather-done all-reduce-done asin asinh async-done atanh bitcast
    bitcast-convert broadcast cbrt ceil cholesky collective-permute-done convert copy copy-done
    copy-start cosh cosine count-leading-zeros erf exponential exponential-minus-one fft floor
    get-dimension-size get-tuple-element imag infeed is-finite log log-plus-one logistic negate not
    opt-barrier popcnt real recv recv-done reduce-precision reshape reverse rng-bit-generator
    round-nearest-afz round-nearest-even rsqrt send-done sign sine sinh slice sqrt tan tanh topk
    transpose while""",
    """add add-dependency and atan2 compare complex divide gather maximum minimum multiply or
    outfeed pad power remainder send set-dimension-size shift-left shift-right-arithmetic
    shift-right-logical stochastic-convert subtract triangular-solve xor""",
    "batch-norm-training clamp select select-and-scatter",
)
_FEWEST_OPERANDS = _by_opcode(
    "",
    "concatenate dynamic-slice sort",
    "conditional convolution dot dynamic-update-slice reduce reduce-window",
    "scatter",
)
_CALLEES = _by_opcode(
    "",
    """all-reduce all-reduce-start async-start call fusion map reduce reduce-scatter reduce-window
    scatter sort""",
    "select-and-scatter while",
)
NEEDED_FIELDS = {
    "compare": ["comparison_direction"],
    "convolution": ["window", "convolution_dimension_numbers"],
    "dot": ["dot_dimension_numbers"],
    "fusion": ["fusion_kind"],
    "gather": ["gather_dimension_numbers"],
    "pad": ["padding_config"],
    "scatter": ["scatter_dimension_numbers"],
}


def counts(opcode: str, operands: int, callees: int) -> Iterator[str]:
    if not opcode:
        yield "has no opcode"
    needed = _OPERANDS.get(opcode, max(operands, _FEWEST_OPERANDS.get(opcode, 0)))
    if operands != needed:
        yield f"has {operands} operands, but {excerpt(opcode)} takes {needed}"
    needed = operands - 1 if opcode == "conditional" else _CALLEES.get(opcode, callees)
    if callees != needed:
        yield f"calls {callees} computations, but this {excerpt(opcode)} takes {needed}"


def fields(instruction: Proto) -> Iterator[str]:
    for name in NEEDED_FIELDS[instruction.opcode]:
        value = getattr(instruction, name)
        if not (value if isinstance(value, str) else instruction.HasField(name)):
            yield f"has no {name}"


def shape(whole: Proto) -> Iterator[str]:
    if not whole.element_type:
        yield "has no shape, or one with no element_type"
        return
    if whole.element_type == TUPLE and whole.HasField("layout"):
        yield "has a tuple shape with a layout"
    for _, leaf in leaves(whole):
        sizes = leaf.dimensions[:]
        if not leaf.element_type:
            yield "has a shape in its tuple with no element_type"
        if any(_UNBOUNDED < size < 0 for size in sizes):
            yield f"has a shape with the negative dimensions {excerpt(sizes)}"
        if len(leaf.is_dynamic_dimension) not in (0, len(sizes)):
            yield f"has a shape whose is_dynamic_dimension doesn't fit {len(sizes)} dimensions"
        order = leaf.layout.minor_to_major[:]
        if leaf.HasField("layout") and sorted(order) != list(range(len(sizes))):
            yield f"has the minor_to_major {excerpt(order)} for {len(sizes)} dimensions"


def constant(instruction: Proto) -> Iterator[str]:
    if instruction.HasField("literal"):
        yield from _literal(instruction.literal, instruction.shape)
    else:
        yield "is a constant with no literal"


def _literal(value: Proto, expected: Proto) -> Iterator[str]:
    actual = value.shape
    if not compatible(actual, expected):
        yield "has a literal of another shape than its own"
    elif actual.element_type == TUPLE:
        if len(value.tuple_literals) != len(actual.tuple_shapes):
            yield "has a literal whose tuple_literals don't fit its shape"
        for part, part_shape in zip(value.tuple_literals, expected.tuple_shapes, strict=False):
            yield from _literal(part, part_shape)
    elif element := ELEMENTS.get(actual.element_type):
        order = actual.layout.minor_to_major[:]
        if not actual.HasField("layout"):
            yield "has a literal with no layout"
        elif not expected.HasField("layout") or order != expected.layout.minor_to_major[:]:
            yield "has a literal of another layout than its own"
        data = getattr(value, element.field)
        each = element.size if isinstance(data, bytes) else 2 if element.name[0] == "c" else 1
        if len(data) != each * math.prod(actual.dimensions):
            yield f"has a literal with {len(data) / each:g} elements, which don't fit its shape"


def payload(instruction: Proto, payloads: int) -> Iterator[str]:
    interned = instruction.backend_config_payload
    if interned.HasField("id") and not 0 <= interned.id < payloads:
        yield f"has the dangling backend_config_payload.id {interned.id}"
    if instruction.backend_config:
        yield "has a backend_config that XLA ignores, beside its payload; use Module.set_config"


def groups(instruction: Proto) -> Iterator[str]:
    if instruction.replica_groups and (other := instruction.WhichOneof("replica_group_list")):
        if other == "collective_device_list":
            yield f"has {other}, which XLA ignores beside replica_groups"
        else:
            yield f"has replica_groups, which XLA ignores beside {other}"
