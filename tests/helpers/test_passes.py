import pytest
from support import DATA

from xla_protos import ContentError, load, passes, xla


def tree(*entries):
    rows = [
        xla.HloPassMetadata(
            pass_name=name,
            pipeline_name=pipeline,
            start_timestamp_usec=start,
            end_timestamp_usec=end,
        )
        for name, pipeline, start, end in entries
    ]
    return passes.tree(xla.HloModuleMetadataProto(pass_metadata=rows))


def outline(runs):
    return [(run.name, run.total_us, run.self_us, *outline(run.children)) for run in runs]


def test_nesting_comes_from_times_even_where_names_disagree():
    roots = tree(
        ("pipeline-start", "root", 1, 2),
        ("outer", "root", 2, 20),
        ("pipeline-start", "differently named", 3, 4),
        ("a", "differently named", 4, 9),
        ("b", "differently named", 9, 20),
        ("c", "root", 20, 25),
    )
    assert outline(roots) == [("outer", 18, 2, ("a", 5, 5), ("b", 11, 11)), ("c", 5, 5)]


def test_an_instant_pass_on_a_boundary_goes_with_its_pipeline():
    roots = tree(
        ("outer", "root", 1, 9),
        ("a", "outer", 2, 9),
        ("inside", "outer", 9, 9),
        ("after", "root", 9, 9),
    )
    assert outline(roots) == [("outer", 8, 1, ("a", 7, 7), ("inside", 0, 0)), ("after", 0, 0)]


def test_a_pass_that_never_ended_takes_no_time():
    roots = tree(("outer", "root", 1, 0), ("a", "outer", 2, 5), ("crashed", "outer", 6, 0))
    assert outline(roots) == [("outer", 5, 2, ("a", 3, 3), ("crashed", 0, 0))]


def test_absurd_nesting_is_refused():
    with pytest.raises(ContentError, match="nested over 100"):
        tree(*(("p", "p", n, 10**6 - n) for n in range(1, 5000)))


def test_a_real_dump_gives_every_pass_in_order():
    metadata = load(DATA / "layer.metadata.textproto", xla.HloModuleMetadataProto)
    roots = passes.tree(metadata)
    runs = list(passes.flatten(roots))
    listed = [entry for entry in metadata.pass_metadata if entry.pass_name != "pipeline-start"]
    assert [(run.name, run.changed) for run in runs] == [
        (e.pass_name, e.module_changed) for e in listed
    ]
    assert sum(run.self_us for run in runs) == sum(run.total_us for run in roots)
    pipelines = [run for run in runs if run.children]
    assert "simplification" in {run.name for run in pipelines}
    assert all(child.pipeline == run.name for run in pipelines for child in run.children)
