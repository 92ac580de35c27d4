"""Messages as old releases wrote them, with what they mean in today's types.

tests/codecs/data/make.py encodes each with its release's own descriptors.
"""

from typing import NamedTuple


class Case(NamedTuple):
    release: str
    type: str
    old: str
    today: str = ""  # Empty if the text is the same.

    @property
    def name(self):
        return f"{self.release} {self.type}"


def slices(release, type, names, rest=""):
    """Fields that held a bare slice, which a ShapedSliceProto now wraps."""
    fields = [(name, f"offset: {8 * n} size: 4") for n, name in enumerate(names.split(), 1)]
    old = " ".join(f"{name} {{ {slice} }}" for name, slice in fields)
    today = " ".join(f"{name} {{ slice {{ {slice} }} }}" for name, slice in fields)
    return Case(release, type, f"{old} {rest}", f"{today} {rest}")


def thunk(old, today, field):
    """The collectives' numbers were all one lower."""
    return (
        f"thunks {{ {old} {{ {field} {{ source_buffer {{ size: 4 }} }} }} }}",
        f"thunks {{ {today} {{ {field} {{ source_buffer {{ slice {{ size: 4 }} }} }} }} }}",
    )


_THUNKS = [
    *(
        thunk(f"{name}_start_thunk", f"{name}_thunk", "buffers")
        for name in (
            "all_to_all",
            "ragged_all_to_all",
            "collective_permute",
            "collective_broadcast",
        )
    ),
    thunk("send_thunk", "send_thunk", "buffer"),
    thunk("recv_thunk", "recv_thunk", "buffer"),
    ("thunks { collective_group_thunk { async_events_unique_id: 7 } }",) * 2,
    ("thunks { dynamic_memcpy_thunk { mem_size: 8 } }",) * 2,
]
_GRIDS = """block_counts { coordinates { x: 6 y: 1 z: 1 } }
    thread_counts_per_block { coordinates { x: 128 y: 1 z: 1 } }"""
_CACHED = 'entries {{ key: "k" value {{ fingerprint: "f" launch_dimensions {{ {} }} }} }}'
_MODULE = 'name: "m" entry_computation_name: "e" computations { name: "e" id: 1 }'
_STEPS = "instructions { id: 1 end_timestamp_cycles: 2 } instructions { id: 2 }"

CASES = [
    Case(
        "0.6.0",
        "xla.OriginalArrayProto",
        'leaf_shape_index: 0 instruction_name: "bias" shape_index: 1',
        'instruction_name: "bias" shape_index: 1',
    ),
    Case(
        "0.6.0",
        "xla.OriginalValueProto",
        'leaves { leaf_shape_index: 1 instruction_name: "bias" shape_index: 2 }',
        'elements { shape_index: 1 original_array { instruction_name: "bias" shape_index: 2 } }',
    ),
    Case(
        "0.6.2",
        "xla.OriginalValueProto",
        'shape { element_type: F32 } leaves { instruction_name: "bias" shape_index: 2 }',
        'elements { original_array { instruction_name: "bias" shape_index: 2 } }',
    ),
    Case(
        "0.7.1",
        "xla.OriginalValueProto",
        'shape { element_type: F32 } leaves { original_array { instruction_name: "bias" } }',
        'elements { original_array { instruction_name: "bias" } }',
    ),
    Case(
        "0.7.1",
        "xla.PjRtPartialProgramProto",
        'program: "p" program_format: 1 generating_phase: "a"',
        'program: "p" program_format: "1" producer_phase: "a"',
    ),
    Case(
        "0.5.3",
        "xla.ScheduleProto",
        f"{_STEPS} computation_id: 1 hlo_module {{ {_MODULE} }} cycles_per_microsecond: 3",
        f"""hlo_module {{ {_MODULE} }}
        computation_schedules {{ {_STEPS} computation_id: 1 cycles_per_microsecond: 3 }}""",
    ),
    Case(
        "0.8.0",
        "xla.ScheduleProto.SchedulerStatisticsProto",
        "recv_wasted_cycles: 1 total_wasted_cycles: 2 total_cycles: 30 memory_pressure_peak: 400",
    ),
    # The second has no peak to date it, but the same release wrote both.
    Case(
        "0.8.0",
        "xla.ScheduleProto",
        """computation_schedules { scheduler_statistics { total_cycles: 3
            memory_pressure_peak: 4 } }
        computation_schedules { scheduler_statistics { total_cycles: 5 } }""",
    ),
    Case(
        "0.5.0",
        "xla.DebugOptions",
        "xla_gpu_enable_experimental_pipeline_parallelism_opt: true",
        "xla_gpu_experimental_pipeline_parallelism_opt_level: 1",
    ),
    Case(
        "0.11.1",
        "xla.StreamExecutorGpuCrossHostRecvDescriptor",
        r'flag_handle: "\377" flag_offset: 4',
    ),
    Case(
        "0.4.24",
        "xla.cpu.CompilationResultProto",
        f'hlo_module {{ {_MODULE} }} obj_file: "o"',
        f'hlo_module {{ hlo_module {{ {_MODULE} }} }} obj_files: "o"',
    ),
    slices("0.9.0.1", "xla.cpu.KernelThunkProto", "arguments_buffers " * 2 + "results_buffers"),
    Case(
        "0.4.30",
        "xla.cpu.OneDnnMatMulConfig",
        "transpose_a: true fused_ops: [BIAS, RELU]",
        "transpose_a: true fusions { ops: [BIAS, RELU] }",
    ),
    Case(
        "0.4.30",
        "xla.cpu.BackendConfig",
        "onednn_layer_norm_config { fused_ops: SCALE }",
        "onednn_layer_norm_config { rescale: SCALE }",
    ),
    Case("0.6.0", "xla.cpu.OneDnnFusionConfig", "ops: LINEAR alpha_typecast: 5"),
    slices("0.9.0.1", "xla.gpu.CollectiveBufferProto", "source_buffer destination_buffer"),
    *(
        Case(
            release,
            "xla.gpu.CompilationCacheProto",
            _CACHED.format("num_blocks: 6 num_threads_per_block: 128"),
            _CACHED.format(_GRIDS),
        )
        for release in ("0.6.1", "0.12.1")
    ),
    Case(
        "0.4.23",
        "xla.gpu.CompilationResultProto",
        f'hlo_module {{ {_MODULE} }} asm_text: "ptx"',
        f'hlo_module_with_config {{ hlo_module {{ {_MODULE} }} }} asm_text: "ptx"',
    ),
    slices("0.8.1", "xla.gpu.ConditionalThunkProto", "branch_index_buffer"),
    slices("0.8.3", "xla.gpu.ConvolutionReorderBiasBuffers", "bias_input bias_output"),
    slices(
        "0.8.3",
        "xla.gpu.ConvolutionReorderThunkProto",
        "filter_input filter_output",
        "filter_dimensions { input_filter_height: 3 } biases {}",
    ),
    slices("0.8.1", "xla.gpu.ConvolutionThunkProto", "operand_buffers result_buffers"),
    slices("0.8.1", "xla.gpu.CopyThunkProto", "source_buffer destination_buffer"),
    Case("0.4.25", "xla.gpu.CuDnnFusionConfig", 'plan_id: 1 serialized_graph: "{graph}"'),
    Case("0.9.2", "xla.gpu.CuDnnFusionConfig", "plan_id: 1 kind: CONV_FPROP"),
    Case(
        "0.4.30",
        "xla.gpu.FusionBackendConfig",
        "block_level_fusion_config { output_tile_sizes: 4 }",
    ),
    slices(
        "0.9.0.1",
        "xla.gpu.CubSortThunkProto",
        "operands results",
        "type: F32 value_type: S32 scratch { size: 9 } descending: true batch_size: 2",
    ),
    slices(
        "0.9.0.1",
        "xla.gpu.CublasLtMatmulThunkProto",
        "a b c d bias aux a_scale b_scale c_scale d_scale d_amax workspace",
    ),
    slices("0.9.0.1", "xla.gpu.CudnnThunkProto", "args"),
    slices("0.9.0.1", "xla.gpu.CustomKernelThunkProto", "args"),
    slices("0.9.0.1", "xla.gpu.DynamicMemcpyThunkProto", "source_buffer destination_buffer"),
    # Byte sizes look just like today's element types. The thunk inside dates them.
    Case(
        "0.8.1",
        "xla.gpu.DynamicSliceThunkProto",
        """offset_byte_sizes { value: 4 }
        embedded_thunk { thunks { memzero_thunk { dest_buffer { size: 4 } } } }""",
        """offset_byte_sizes { value: 4 }
        embedded_thunk { thunks { memzero_thunk { dest_buffer { slice { size: 4 } } } } }""",
    ),
    Case("0.8.3", "xla.gpu.GpuNormDescriptorProto", "scratch_size: 64"),
    Case(
        "0.6.1",
        "xla.gpu.KernelThunkProto",
        """launch_block_counts { x: 6 y: 1 z: 1 }
        launch_thread_counts_per_block { x: 128 y: 1 z: 1 } cluster_dim { x: 2 } shmem_bytes: 9""",
        f"launch_dimensions {{ {_GRIDS} }} cluster_dim {{ coordinates {{ x: 2 }} }} shmem_bytes: 9",
    ),
    Case(
        "0.7.2",
        "xla.gpu.OffsetAsFunctionOfIndvarModulesMetadataProto",
        *(
            " ".join(
                f"{name} {{ {module} }}"
                for name in ("indvar_init", "indvar_update", "extracted_offset_modules")
            )
            for module in (_MODULE, f"hlo_module {{ {_MODULE} }}")
        ),
    ),
    Case("0.9.0.1", "xla.gpu.SequentialThunkProto", *map(" ".join, zip(*_THUNKS, strict=True))),
    slices("0.8.3", "xla.gpu.TriangularSolveThunkProto", "a_buffer b_buffer temp_buffer"),
]
