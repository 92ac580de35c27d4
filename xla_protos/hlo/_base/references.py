"""Says which fields of a module refer to something else, and which are derived from others.

Editing, copying, checking, comparing and `for_release` all go by the table `ROLES`. It classes
every field of a module, a computation, an instruction and an instruction's metadata.
`embedded_references` has what is inside frontend attributes and backend configs.
"""

import re
from enum import Enum, auto
from functools import cache
from operator import attrgetter
from typing import TypeAlias

from xla_protos._core.schema.errors import ContentError, excerpt
from xla_protos._core.schema.pool import Proto
from xla_protos.hlo._base.ids import dangling
from xla_protos.hlo._base.types import ComputationPb, InstructionPb, ModulePb
from xla_protos.pb2.xla.service.hlo_pb2 import StackFrameIndexProto
from xla_protos.pb2.xla.xla_data_pb2 import Payload

FileLocation: TypeAlias = StackFrameIndexProto.FileLocation


class Role(Enum):
    CONTENT = auto()  # A part of the program that means the same in any module.
    ANNOTATION = auto()  # Describes the program, and doesn't change what it computes.
    NAME_OR_ID = auto()  # The message's own.
    PARTS = auto()  # Lists computations or instructions.
    TABLE = auto()  # Holds what instructions refer to by position.
    DERIVED = auto()  # Follows from other fields, so an edit must update or drop it.

    # Each of these refers to something else in the module.
    INSTRUCTION_ID = auto()  # An instruction of the same computation.
    INSTRUCTION_NAME = auto()
    COMPUTATION_ID = auto()
    SCHEDULE = auto()  # Both kinds of id.
    PAYLOAD_ID = auto()  # If its `id` is set, a position in the module's `payloads`.
    STACK_FRAME_ID = auto()  # A row of the module's `stack_frame_index`, counted from 1.
    OPERAND_INDEX = auto()  # A position in the instruction's `operand_ids`.
    PREFETCH_INDEX = auto()  # A position in the module's `cross_program_prefetches`.
    SIGNATURE = auto()  # The entry computation's parameters, by number, or its outputs, by index.


MODULE, COMPUTATION = "xla.HloModuleProto", "xla.HloComputationProto"
INSTRUCTION, METADATA = "xla.HloInstructionProto", "xla.OpMetadata"
LOOP_CONFIG = "xla.WhileLoopBackendConfig"

ROLES: dict[str, dict[Role, str]] = {
    MODULE: {
        Role.NAME_OR_ID: "name id pjrt_id",
        Role.PARTS: "computations",
        Role.TABLE: "payloads stack_frame_index",
        Role.COMPUTATION_ID: "entry_computation_id",
        Role.DERIVED: "entry_computation_name",
        Role.SCHEDULE: "schedule",
        Role.SIGNATURE: """host_program_shape input_output_alias buffer_donor
            cross_program_prefetches spmd_output_sharding spmd_parameters_shardings""",
        Role.ANNOTATION: "original_value_recovery_table",
        Role.CONTENT: """backend_config debug_attributes device_assignment device_type
            frontend_attributes is_dynamic profile_info use_auto_spmd_partitioning""",
    },
    COMPUTATION: {
        Role.NAME_OR_ID: "name id",
        Role.PARTS: "instructions",
        Role.INSTRUCTION_ID: "root_id",
        Role.DERIVED: "program_shape is_fusion_computation",
        Role.CONTENT: "backend_config execution_thread",
    },
    INSTRUCTION: {
        Role.NAME_OR_ID: "name id",
        Role.INSTRUCTION_ID: "operand_ids control_predecessor_ids",
        Role.COMPUTATION_ID: "called_computation_ids",
        Role.PAYLOAD_ID: "backend_config_payload",
        Role.OPERAND_INDEX: "output_operand_aliasing",
        Role.PREFETCH_INDEX: "cross_program_prefetch_index is_cross_program_prefetch",
        # The names in `original_value` are those of the module before it was optimized.
        Role.ANNOTATION: "metadata original_value",
        Role.CONTENT: """all_reduce_id async_execution_thread async_group_id backend_config
            batch_group_count block_scaling_config channel_id cholesky_options
            collective_device_list comparison_direction comparison_order comparison_type
            constrain_layout conv_kind convolution_dimension_numbers custom_call_api_version
            custom_call_has_side_effect custom_call_schedule custom_call_target delta dimensions
            distribution domain_entry_sharding domain_exit_sharding dot_dimension_numbers
            dot_sparsity dynamic_slice_sizes epsilon exponent_bits feature_group_count feature_index
            fft_length fft_type frontend_attributes fusion_kind gather_dimension_numbers
            gather_slice_sizes has_dynamic_root indices_are_sorted infeed_config
            iota_collective_device_list is_associative is_composite is_host_transfer is_reverse
            is_stable k largest literal mantissa_bits mesh_axes_replica_group_list num_carries
            opcode operand_shapes_with_layout operation_queue_id outfeed_config outfeed_shape
            padding_config padding_type parameter_number parameter_replication precision_config
            ragged_dot_dimension_numbers replica_groups result_accuracy rng_algorithm
            scatter_dimension_numbers shape sharding shuffle_mode slice_dimensions
            source_target_pairs sparsity_config statistics_viz triangular_solve_options tuple_index
            unique_indices use_global_device_ids wait_on_operation_queues window""",
    },
    METADATA: {
        Role.PAYLOAD_ID: "metadata_payload",
        Role.STACK_FRAME_ID: "stack_frame_id",
        Role.INSTRUCTION_NAME: "deduplicated_name",
        Role.DERIVED: "scheduling_name",  # If it is set, XLA demands that it equals `name`.
        Role.ANNOTATION: """creation_pass_id logical_creation_pass_id op_name op_type
            preserve_layout profile_info profile_type scheduler_cost_source scheduler_cost_us
            size_of_generated_code_in_bytes size_of_memory_working_set_in_bytes source_column
            source_end_column source_end_line source_file source_line""",
    },
    "xla.HloProto": {Role.PARTS: "hlo_module", Role.DERIVED: "buffer_assignment"},
    # A `while` holds this message as JSON. XLA runs the loop by it, and skips the condition.
    LOOP_CONFIG: {
        Role.DERIVED: """known_trip_count known_init_step known_induction_variable
            dynamic_variables dynamic_variable_tuple_indices""",
    },
}

# Opcodes whose `output_operand_aliasing` names operands by position.
ALIASES_OPERANDS = frozenset({"async-start", "call", "custom-call", "fusion"})
# Opcodes whose callee is a part of the instruction, so that no other instruction may call it.
OWNS_CALLEE = frozenset({"fusion", "async-start"})
# Once a module is compiled, XLA demands the same of these and of `call`. A copy of a `call` still
# shares its callee, which is the usual form before compiling.
OWNS_CALLEE_ONCE_COMPILED = frozenset({"while", "conditional"})


@cache
def fields_with(message: str, *roles: Role) -> tuple[str, ...]:
    """Returns the names of the fields of a message type that have any of these roles."""
    return tuple(name for role in roles for name in ROLES[message].get(role, "").split())


def clear_fields(message: Proto, *roles: Role) -> None:
    """Unsets the fields of a pb2 message that have any of these roles."""
    for name in fields_with(message.DESCRIPTOR.full_name, *roles):
        message.ClearField(name)


INPUT_FIELDS = fields_with(INSTRUCTION, Role.INSTRUCTION_ID)
_PAYLOAD_PATHS = [
    *fields_with(INSTRUCTION, Role.PAYLOAD_ID),
    *(f"metadata.{name}" for name in fields_with(METADATA, Role.PAYLOAD_ID)),
]
_get_payloads = attrgetter(*_PAYLOAD_PATHS)


def interned_payloads(instruction: InstructionPb) -> list[tuple[str, Payload]]:
    """Returns each payload that refers to the module's `payloads`, after its field's path."""
    payloads = zip(_PAYLOAD_PATHS, _get_payloads(instruction), strict=True)
    return [(path, payload) for path, payload in payloads if payload.HasField("id")]


def payload_bytes(
    module: ModulePb, instruction: InstructionPb, path: str, payload: Payload
) -> bytes:
    """Returns a payload's value, interned or not. Raises `ContentError` for a dangling id."""
    if not payload.HasField("id"):
        return payload.value
    if not 0 <= payload.id < len(module.payloads):
        raise dangling(f"{excerpt(instruction.name)}: {path}.id", payload.id)
    return module.payloads[payload.id]


def stack_locations(module: ModulePb, instruction: InstructionPb) -> list[FileLocation]:
    """Returns the location of each frame of an instruction's call stack, innermost first.

    Like XLA, it drops a stack with a dangling id. Raises `ContentError` for a cycle of frames.
    """
    index, frame_id = module.stack_frame_index, instruction.metadata.stack_frame_id
    frames, locations = index.stack_frames, index.file_locations
    found: dict[int, FileLocation] = {}
    while frame_id:
        if frame_id in found:
            raise ContentError(
                f"{excerpt(instruction.name)}: stack_frame_id leads to a cycle of stack frames,"
                f" at frame {frame_id}"
            )
        if not 0 < frame_id <= len(frames):
            return []
        frame = frames[frame_id - 1]
        if not 0 < frame.file_location_id <= len(locations):
            return []
        found[frame_id] = location = locations[frame.file_location_id - 1]
        has_file = 0 < location.file_name_id <= len(index.file_names)
        if not (has_file and 0 <= location.function_name_id <= len(index.function_names)):
            return []
        frame_id = frame.parent_frame_id
    return list(found.values())


def is_python_callback(instruction: InstructionPb) -> bool:
    """Says whether it calls a function that JAX keeps beside the module, and knows by a number."""
    if instruction.opcode == "custom-call":
        return bool(re.fullmatch(r"xla_\w*python_\w+_callback", instruction.custom_call_target))
    handler = instruction.frontend_attributes.map.get("_xla_host_transfer_handler_name")
    return handler == "pjrt_rendezvous"  # On TPU, a callback is a `send` and a `recv`.


def thread_of(computation: ComputationPb) -> str:
    """Returns its execution thread. A schedule covers all of a thread's computations, or none."""
    return computation.execution_thread or "main"
