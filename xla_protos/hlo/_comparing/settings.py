"""Compares the settings with which two programs were compiled, and explains a cache miss."""

import re
from collections import defaultdict
from collections.abc import Iterator

from xla_protos import xla
from xla_protos._core.codecs.traversal import instructions_of
from xla_protos._core.wrappers.differences import Difference, contrast, diff
from xla_protos.hlo._comparing.programs import Program
from xla_protos.hlo._comparing.wording import VALUE_WIDTH, Setting, difference_text
from xla_protos.hlo._queries.sources import Frame, call_stack, user_frame

# The flags that JAX clears before it hashes the compile options, in `jax/_src/cache_key.py`.
# The number of threads is no option at all: it follows from the host.
_OUTSIDE_CACHE_KEY = re.compile(
    r"""(?:debug_options\.|env_option_overrides\[.)xla_(?:
        dump_(?:to|compress_protos|disable_metadata|fusion_visualization|include_timestamp
            |max_hlo_modules|module_metadata|hlo_snapshots|hlo_(?:module|pass|pipeline)_re
            |hlo_as_(?:dot|html|long_text|proto|text|url))
        |force_host_platform_device_count
        |gpu_(?:cuda_data_dir|experimental_autotune_cache_mode|per_fusion_autotune_cache_dir)
        |tpu_compiler_variant
        |tpu_sdc_checker_(?:streamz_metric|enable_(?:sdc_event|coresweep_ng)_callbacks
            |no_logging_if_callbacks_are_present)
    )\b
    |config\.intra_op_parallelism_threads""",
    re.VERBOSE,
)
_OVERRIDE = re.compile(r"env_option_overrides\[.(\w+).\]")  # One of JAX's `compiler_options`.
_OF_PLACEMENT = re.compile("device_ordinal|num_(?:partitions|replicas)|process_(?:count|index)")
_NEW_RELEASE_FLAGS = 10  # People set a few flags by hand, and each release adds or drops dozens.


def dumped_flags(data: bytes) -> dict[str, str]:
    """Reads a `.debug_options` file, less the flags that don't affect the program.

    The values stay text, so that a flag which is newer than the schema counts too.
    """
    values = defaultdict(list)
    _, *parts = re.split(r"(?m)^(\w+): ", data.decode(errors="backslashreplace"))
    for name, value in zip(parts[::2], parts[1::2], strict=True):
        if not (name.startswith("xla_dump_") or _OUTSIDE_CACHE_KEY.match(f"debug_options.{name}")):
            values[name].append(value.strip())
    return {name: ",".join(each) for name, each in values.items()}


def dumped_options(options: xla.CompileOptionsProto) -> dict[str, str]:
    """Returns the numbers, switches and enums. The module and the flags show the other options."""
    found = {}
    for holder in options.proto, options.proto.executable_build_options:
        for field, value in holder.ListFields():
            if isinstance(value, int | float) and not _OF_PLACEMENT.fullmatch(field.name):
                names = field.enum_type.values_by_number if field.enum_type else {}
                found[field.name] = names[int(value)].name if value in names else str(value)
    return found


def setting_differences(left: Program, right: Program) -> list[Difference]:
    """Compares what both files record. Of two cache entries, that is what their keys cover."""
    found = _all_differences(left, right)
    for before, after in (left.flags, right.flags), (left.dumped_options, right.dumped_options):
        if before is not None and after is not None:
            found += [
                Setting(name, before.get(name, "the default"), after.get(name, "the default"))
                for name in before | after
                if before.get(name) != after.get(name)
            ]
    return [each for each in found if not is_outside_cache_key(each.path, left, right)]


def differ_outside_cache_key(left: Program, right: Program) -> bool:
    return any(
        is_outside_cache_key(each.path, left, right) for each in _all_differences(left, right)
    )


def is_outside_cache_key(path: str, left: Program, right: Program) -> bool:
    """For a GPU, JAX also replaces the ids of the devices with 0, 1, 2 and so on."""
    if not (left.cache_key and right.cache_key):
        return False
    if "device_assignment" in path and left.backend == right.backend == "gpu":
        return len(left.devices) == len(right.devices) and not path.endswith("_count")
    return bool(_OUTSIDE_CACHE_KEY.search(path))


def _all_differences(a: Program, b: Program) -> list[Difference]:
    if a.text or b.text:
        before, after = a.header_settings, b.header_settings
        names = [name for name in before if before[name] != after.get(name, before[name])]
        return [Setting(name, before[name], after[name]) for name in names]
    if not (a.backend and b.backend):
        return []
    # Wrapping each part in a holder puts its name in the paths, and lets either side be unset.
    options = (xla.ExecutableAndOptionsProto(compile_options=e.compile_options) for e in (a, b))
    configs = (xla.HloModuleProtoWithConfig(config=each.config) for each in (a, b))
    backends = [] if a.backend == b.backend else [Difference("backend", a.backend, b.backend)]
    return [*backends, *diff(*options), *diff(*configs)]


def suggest_two_releases(settings: list[Difference]) -> bool:
    return len(_one_sided(_by_name(settings))) >= _NEW_RELEASE_FLAGS


def ranked_settings(settings: list[Difference], backend: str | None) -> Iterator[str]:
    """Lists each flag once, and other backends' flags last."""
    by_name = _by_name(settings)
    one_sided = _one_sided(by_name)
    if suggest_two_releases(settings):
        yield f"{len(one_sided)} flags are set on one side only, which suggests two releases of XLA"
    foreign = tuple(f"xla_{other}_" for other in ("cpu", "gpu", "tpu") if other != backend)
    for name in sorted(by_name, key=lambda name: (name.startswith(foreign), name in one_sided)):
        yield difference_text(by_name[name]._replace(path=name))


def _by_name(settings: list[Difference]) -> dict[str, Difference]:
    """A flag may be in the overrides, the options and the config. The last has its true values."""
    found = {}
    for each in sorted(settings, key=lambda each: not _OVERRIDE.search(each.path)):
        if override := _OVERRIDE.search(each.path):
            found[override[1]] = Difference(each.path, *map(_override_value, each[1:]))
        else:
            found[re.sub(r".*\bdebug_options\.", "", each.path)] = each
    return found


def _override_value(side: object) -> object:
    if not isinstance(side, xla.OptionOverrideProto):
        return side
    return next((value for _, value in side.proto.ListFields()), side)


def _one_sided(by_name: dict[str, Difference]) -> set[str]:
    flags = (name for name in by_name if re.fullmatch(r"xla_\w+", name))
    return {name for name in flags if None in (by_name[name].left, by_name[name].right)}


def cache_miss_hint(left: Program, right: Program) -> str:
    """Says why two equal programs may have different keys. It is empty if they don't have."""
    if not (left.cache_key and right.cache_key) or left.cache_key == right.cache_key:
        return ""
    causes = []
    before, after = _cache_folder(left), _cache_folder(right)
    if before != after:
        causes.append(
            f"the paths of their caches, {contrast(before, after, 2 * VALUE_WIDTH, repr)},"
            " which an older JAX, such as 0.10.2, has in the key"
        )
    if moved := _moved_source(left, right):
        causes.append(
            f"their source lines, such as {moved}, which are in the key if"
            " jax_compilation_cache_include_metadata_in_key is set"
        )
    hint = "the programs and their compile options agree"
    if causes:
        hint += f", but not {', nor '.join(causes)}"
    return (
        f"{hint}; a cache key also covers the lowered module, with weak types (as of a Python"
        " scalar) and the names of its results, XLA_FLAGS as typed, the devices and the version of"
        " jaxlib"
    )


def _cache_folder(program: Program) -> str:
    """JAX sets a flag to a folder in its cache, on every backend."""
    options = program.compile_options or xla.CompileOptionsProto()
    flag = "xla_gpu_per_fusion_autotune_cache_dir"
    path: str = getattr(options.proto.executable_build_options.debug_options, flag)
    return path.removesuffix(flag).rstrip("/\\")


def _moved_source(left: Program, right: Program) -> str:
    """Returns the first place that only the left has, against the first that only the right has."""
    before, after = _frames(left), _frames(right)
    sides = [f for f in before if f not in after], [f for f in after if f not in before]
    if not all(sides):
        return ""
    a, b = (user_frame(frames) or frames[0] for frames in sides)
    return contrast(f"{a.file}:{a.line}", f"{b.file}:{b.line}", 2 * VALUE_WIDTH)


def _frames(program: Program) -> dict[Frame, None]:
    module = program.module.message.proto
    by_place = {
        (item.metadata.stack_frame_id, item.metadata.source_file, item.metadata.source_line): item
        for item in instructions_of(module)
    }
    stacks = (call_stack(module, item) for item in by_place.values())
    return {frame._replace(function=""): None for stack in stacks for frame in stack}
