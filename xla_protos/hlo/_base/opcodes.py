"""The opcodes of every merged release, and the refusal of a mistyped opcode.

`history.OPCODE_SPANS` has each opcode's first and last release.
"""

from collections.abc import Iterable
from typing import get_args

from xla_protos._core.schema.errors import ContentError, excerpt
from xla_protos._string_enums import Opcode as Opcode

OPCODES: frozenset[str] = frozenset(get_args(Opcode))
CONTROL_FLOW = frozenset({"call", "conditional", "while"})
# The callees of these hold the program's own work, unlike a reducer or a comparator.
INLINE_CALLERS = CONTROL_FLOW | {"async-start", "fusion"}
# XLA combines several of these into one, which has an operand and a result for each.
COMBINABLE = frozenset({"all-gather", "all-reduce", "collective-permute", "reduce-scatter"})
# The shape of these is a tuple: (operands, result, ...).
RESULT_IS_SECOND = frozenset({"all-gather-start", "async-start", "collective-permute-start"})

# The names that JAX and NumPy use for an opcode, where the spelling alone would not lead to it.
_OTHER_NAMES = {
    "all-reduce": "psum pmax pmin pmean",
    "broadcast": "broadcast_in_dim",
    "call": "jit pjit",
    "collective-permute": "ppermute",
    "compare": "eq ne lt le gt ge",
    "conditional": "cond switch",
    "convert": "convert_element_type astype",
    "convolution": "conv conv_general_dilated",
    "cosine": "cos",
    "count-leading-zeros": "clz",
    "divide": "div",
    "dot": "dot_general matmul einsum",
    "exponential": "exp",
    "exponential-minus-one": "expm1",
    "log-plus-one": "log1p",
    "maximum": "max",
    "minimum": "min",
    "multiply": "mul",
    "negate": "neg",
    "opt-barrier": "optimization_barrier",
    "popcnt": "population_count",
    "power": "pow integer_pow",
    "reduce": "sum reduce_sum reduce_max reduce_min reduce_prod argmax argmin",
    "reduce-scatter": "psum_scatter",
    "remainder": "rem mod",
    "reverse": "rev flip",
    "select": "select_n where",
    "sine": "sin",
    "subtract": "sub",
    "while": "while_loop fori_loop",
}


def refuse_unknown(opcode: str, present: Iterable[str]) -> None:
    """Raises `ContentError` unless a merged release has the opcode, or `present` has.

    `present` gives a module's own opcodes, and is read only if no merged release has the opcode.
    """
    if not isinstance(opcode, str):
        raise TypeError(f'expected an opcode such as "dot", got {type(opcode).__name__}')
    if opcode not in OPCODES and opcode not in present:
        nearest = " or ".join(map(repr, _nearest(opcode)))
        remedy = f"did you mean {nearest}?" if nearest else "hlo.Opcode lists the opcodes"
        raise ContentError(f"{excerpt(opcode)} is not an opcode", remedy)


def _nearest(mistake: str) -> list[str]:
    from difflib import get_close_matches

    name = mistake.partition(".")[0].lower()  # An instruction's name is like "dot_general.1".
    meant = [opcode for opcode, others in _OTHER_NAMES.items() if name in others.split()]
    respelled = name.replace("_", "-")
    if respelled in OPCODES:
        meant.append(respelled)
    return meant or get_close_matches(respelled, OPCODES, n=1)
