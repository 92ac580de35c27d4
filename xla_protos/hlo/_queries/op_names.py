"""Reads the layer, phase and operation in an `op_name` from JAX, TensorFlow or PyTorch/XLA."""

import re
from functools import lru_cache
from itertools import pairwise, takewhile
from typing import Literal, NamedTuple, TypeAlias

Phase: TypeAlias = Literal["forward", "backward", "recompute", "argument", ""]

# What a framework or a pass writes where it has no name. The last is an instruction's name.
_PLACEHOLDER = re.compile(
    r"|XLA_Args|XLA_Retvals|(.*/)?xla__device_data|_sharding_propagation_cse_prevention"
    r"|[a-z][\w-]*\.\d+(\.\d+|\.clone)*"
)
_JAX_FUNCTION = re.compile(r"(p?jit|pmap|xmap|xla_computation)\(")
_JAX_TRANSFORM = re.compile(r"(?:transpose|jvp|vmap)\((.*)\)", re.DOTALL)
_JAX_WRAPPER = re.compile(
    r"|while|scan|branch_\d+_fun|(closed|core)_call|checkpoint|remat\d?|rematted_computation"
    r"|eval_jaxpr|shard_map|shmap_body|custom_(jvp|vjp)_call(_jaxpr)?|custom_lin"
    r"|[\w.,]*->[\w.]*|[\w.]+(,[\w.]+)+"  # The spec of an einsum.
)
# The steps by which a scan stores one iteration's result in the array of them all.
_STACKING = re.compile(
    r"while/body/(jit\(dynamic_update_index_in_dim\)/)?(dynamic_update_slice|broadcast_in_dim)\Z"
)
_TORCH_OPERATION = re.compile(r"(aten|xla|prim)__")
_TOKENS = re.compile(r"[][()/;:]")


class OpName(NamedTuple):
    """`is_vague` marks a name that says where an instruction is, but not what it is for."""

    layer: str
    phase: Phase
    operation: str
    is_jax: bool = False
    is_vague: bool = False


def is_placeholder(op_name: str) -> bool:
    return bool(_PLACEHOLDER.fullmatch(op_name))


def is_relative(op_name: str, op_type: str) -> bool:
    """In a lowered module, JAX starts the names inside a function at that function."""
    return not (op_type or _JAX_FUNCTION.match(op_name.removeprefix("(")))


@lru_cache(maxsize=4096)
def parse(op_name: str, op_type: str = "") -> OpName:
    """`jit(f)/transpose(jvp(Net))/mlp/mul` gives the layer `Net/mlp`, in the backward phase.

    A name that XLA combined from several gives what they have in common.
    """
    first, *others = (_parse_one(name, op_type) for name in combined_names(op_name))
    if not others:
        return first
    scopes = [each.layer.split("/") for each in (first, *others)]
    phase = first.phase if all(each.phase == first.phase for each in others) else ""
    operation = first.operation if all(o.operation == first.operation for o in others) else ""
    return first._replace(layer="/".join(shared_scopes(scopes)), phase=phase, operation=operation)


def combined_names(op_name: str) -> list[str]:
    """Splits the name of a combined collective, `prefix/(a:b)`. Of a fusion's `a;b`, takes `a`."""
    if ":" not in op_name and ";" not in op_name:
        return [op_name]
    *prefix, last = _split(_split(op_name, ";")[0], "/")
    if last.startswith("(") and last.endswith(")") and len(parts := _split(last[1:-1], ":")) > 1:
        return ["/".join([*prefix, name]) for part in parts for name in combined_names(part)]
    return ["/".join([*prefix, last])]


def shared_scopes(paths: list[list[str]]) -> list[str]:
    """Returns the scopes with which every path starts."""
    levels = zip(*paths, strict=False)
    return [level[0] for level in takewhile(lambda level: len(set(level)) == 1, levels)]


def _parse_one(op_name: str, op_type: str) -> OpName:
    *scopes, last = _split(op_name, "/")
    op_type = op_type or (last if _TORCH_OPERATION.match(last) else "")  # Some passes drop it.
    if _JAX_FUNCTION.match(op_name) or not op_type:
        return _parse_jax(op_name, scopes, last)
    if _TORCH_OPERATION.match(op_type):  # It numbers its scopes, and has one for each operation.
        named = (re.sub(r"\.\d+\Z", "", s) for s in scopes if not _TORCH_OPERATION.match(s))
        return OpName("/".join(named), "", op_type)
    is_gradient = any(re.fullmatch(r"gradient_tape|gradients(_\d+)?", scope) for scope in scopes)
    return OpName("/".join(scopes), "backward" if is_gradient else "", op_type)


def _parse_jax(op_name: str, scopes: list[str], last: str) -> OpName:
    operation = last.partition("[")[0]  # Old releases add the operation's parameters.
    is_vague = operation == "cond" or bool(_JAX_WRAPPER.fullmatch(operation))
    if "(" in operation or is_placeholder(operation):  # The name is that of a call around it.
        scopes, operation, is_vague = [*scopes, last if "(" in operation else ""], "", True
    layer: list[str] = []
    repeated: list[str] = []
    for before, (scope, after) in zip(["", *scopes], pairwise([*scopes, last]), strict=False):
        is_loop_part = before == "while" and scope in ("body", "cond", "body_pred")
        if is_loop_part or (scope == "cond" and after.startswith("branch_")):
            continue
        if scope.startswith("jvp("):  # A checkpoint's gradient goes through the scopes again.
            repeated = layer.copy()
        for name in _users_scopes(scope):
            if repeated[:1] == [name]:
                del repeated[0]
            else:
                layer.append(name)
                repeated = []
    is_vague = is_vague or bool(_STACKING.search(op_name))
    return OpName("/".join(layer), _jax_phase(scopes), operation, True, is_vague)


def _users_scopes(scope: str) -> list[str]:
    while transformed := _JAX_TRANSFORM.fullmatch(scope):
        scope = transformed[1]
    return [] if _JAX_FUNCTION.match(scope) or _JAX_WRAPPER.fullmatch(scope) else [scope]


def _jax_phase(scopes: list[str]) -> Phase:
    if "rematted_computation" in scopes:
        return "recompute"
    if any("transpose(" in scope for scope in scopes):
        return "backward"
    return "forward" if any("jvp(" in scope for scope in scopes) else ""


def _split(text: str, separator: str) -> list[str]:
    """Splits outside brackets. A user's scope may leave one open, and then brackets don't count."""
    if separator not in text:
        return [text]
    cuts, depth = [-1], 0
    for token in _TOKENS.finditer(text):
        depth += (token[0] in "([") - (token[0] in ")]")
        if token[0] == separator and not depth:
            cuts.append(token.start())
    if depth:
        return text.split(separator)
    return [text[start + 1 : end] for start, end in pairwise([*cuts, len(text)])]
