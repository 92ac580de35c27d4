"""Merges small made-up releases."""

import pytest

pytest.importorskip("grpc_tools")

from codegen.history import Member, Rename, Span, declaration, load_history, to_json
from codegen.protoc import SchemaError, compile_protos
from codegen.reference import reused_names
from codegen.sync.recover import recover
from codegen.sync.update import update

HEAD = 'syntax = "proto3"; package xla; '


@pytest.fixture
def sync(tmp_path):
    def sync(release, body, path="xla/a.proto", head=HEAD, migrations=None, opcodes=""):
        source = tmp_path / "releases" / release
        (source / path).parent.mkdir(parents=True, exist_ok=True)
        (source / path).write_text(head + body)
        files = {file.name: file for file in compile_protos(source)}
        files[path].ClearField("source_code_info")
        update(tmp_path, release, files, set(opcodes.split()), migrations or {})
        return " ".join((tmp_path / "protos" / path).read_text().split())

    return sync


def history(tmp_path):
    return load_history(tmp_path / "protos")


def snapshot(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_removed_fields_values_and_types_come_back(sync, tmp_path):
    sync(
        "1.0", "message A { int32 a = 1; map<string, B> m = 2; } message B {} enum E { X=0; Y=1; }"
    )
    sync(
        "1.1", "message A { int32 a = 1; map<string, B> m = 2; } message B {} enum E { X=0; Y=1; }"
    )
    text = sync(
        "1.10",
        'message A { reserved 2 to 4; reserved "m"; int32 a = 1; bool n = 5; } enum E { X=0; }',
    )
    assert "// History: first in jaxlib 1.0, last in 1.1. map<string, B> m = 2;" in text
    assert "// History: first in jaxlib 1.10. bool n = 5;" in text
    assert "reserved 3 to 4;" in text
    assert (
        history(tmp_path).span("xla.B") == history(tmp_path).span("xla.E.Y") == Span("1.0", "1.1")
    )


def test_a_rename_is_told_from_a_reuse(sync, tmp_path):
    sync("1", "message A { int32 old = 1; int32 retyped = 2; int32 gap = 3; int32 moved = 4; }")
    known = {"migrations": {("xla.A", "1"): {"retyped": "other", "gap": "later"}}}
    sync("2", "message A { int32 new = 1; string other = 2; int32 moved = 5; }", **known)
    text = sync("3", "message A { int32 new = 1; string other = 2; int32 later = 3; }", **known)
    assert history(tmp_path).renames == [Rename("xla.A", 1, "old", "1")]
    reused = {declaration(reuse.old) for reuse in history(tmp_path).reuses}
    assert reused == {"int32 retyped = 2", "int32 gap = 3", "int32 moved = 4"}
    assert "named old until jaxlib 1." in text
    assert "until jaxlib 1, XLA had `int32 gap = 3` (migrated). int32 later = 3;" in text
    page = reused_names.page(history(tmp_path))
    assert "`int32 gap = 3` | 1 | `int32 later = 3` | migrated" in page


@pytest.mark.parametrize(
    "newer",
    [
        "string a = 1; B b = 2;",
        "int32 a = 1; B b = 2;",
        "int64 a = 3; B b = 2;",
        "uint64 other = 1; B b = 2;",
        "int64 a = 1; message C { string x = 1; } C b = 2;",
        "int64 a = 1; message C { bool y = 1; bool x = 2; } C b = 2;",
        "int64 a = 1; message C { B inner = 1; } C renamed = 2;",
    ],
)
def test_a_reuse_with_no_migration_fails_by_name_and_writes_nothing(sync, tmp_path, newer):
    unchanged = "message B { bool x = 1; bool y = 2; }"
    sync("1", f"message A {{ int64 a = 1; B b = 2; }} {unchanged}")
    before = snapshot(tmp_path / "protos")
    with pytest.raises(SchemaError, match=r"'xla.A', '1'\): `(int64 a = 1|xla.B b = 2)` became"):
        sync("2", f"message A {{ {newer} }} {unchanged}")
    assert snapshot(tmp_path / "protos") == before


def test_a_migration_must_give_each_member_a_place(sync):
    sync("1", "message A { int32 a = 1; int32 b = 2; }")
    with pytest.raises(SchemaError, match="`int32 b = 2` became `int32 a = 2`"):
        sync("2", "message A { int32 a = 2; }", migrations={("xla.A", "1"): {}})


def test_a_compatible_change_needs_no_migration(sync, tmp_path):
    sync("1", "message A { int32 a = 1; string b = 2; bool c = 3; }")
    sync("2", "message A { int64 a = 1; bytes b = 2; repeated bool c = 3; }")
    assert [reuse.compatible for reuse in history(tmp_path).reuses] == [True] * 3
    assert history(tmp_path).reuses[0].old == Member("a", 1, "int32")
    assert reused_names.page(history(tmp_path)).count("| compatible |") == 3


def test_members_with_no_successor_are_kept_under_spare_numbers(sync):
    migrations = {("xla.A", "1"): {"a": "a"}, ("xla.A", "2"): {"b": "b"}}
    sync("1", "message A { int32 a = 1; }")
    sync("2", 'message A { string b = 1; reserved "a"; }', migrations=migrations)
    text = sync("3", "message A { bool c = 1; }", migrations=migrations)
    assert "int32 a = 10000;" in text
    assert "string b = 10001;" in text


def test_a_type_that_moved_names_its_successor_and_hands_down_its_fields(sync, tmp_path):
    sync("1", "message A { B b = 1; } message B { int32 x = 1; int32 y = 2; } enum E { X = 0; }")
    text = sync("2", "message A { C b = 1; enum E { X = 0; } } message C { int32 x = 1; }")
    assert history(tmp_path).successors == {"xla.B": "xla.C", "xla.E": "xla.A.E"}
    assert "succeeded by xla.C. message B" in text
    assert "message C { int32 x = 1; // History: first in jaxlib 1, last in 1. int32 y = 2;" in text


def test_a_declared_type_outlives_releases_that_lack_it(sync, tmp_path):
    sync("1", "message A {} message Declared { int32 a = 1; }")
    declared = history(tmp_path)._replace(declared=["xla.Declared"])
    (tmp_path / "protos/history.json").write_text(to_json(declared))
    assert "doesn't carry it. message Declared { int32 a = 1; }" in sync("2", "message A {}")
    assert history(tmp_path).span("xla.Declared.a").last is None


def test_each_opcode_has_the_span_of_the_releases_that_knew_it(sync, tmp_path):
    for release, opcodes in {"1": "add old back", "2": "add old new", "3": "add new back"}.items():
        sync(release, "message A {}", opcodes=opcodes)
    assert history(tmp_path).opcodes == {
        "add": ("1", None),
        "old": ("1", "2"),
        "new": ("2", None),
        "back": ("1", None),
    }


def test_services_are_the_newest_releases_and_keep_their_comments(sync, tmp_path):
    sync("1", "message A {} service S { rpc Old(A) returns (A); rpc Kept(A) returns (A); }")
    file = tmp_path / "protos/xla/a.proto"
    file.write_text(file.read_text().replace("  rpc Kept", "  // Described.\n  rpc Kept"))
    text = sync("2", "message A {} message B {} service S { rpc Kept(A) returns (B); }")
    assert "service S { // Described. rpc Kept(A) returns (B); }" in text
    with pytest.raises(SchemaError, match="xla.S: streaming"):
        sync("3", "message A {} service S { rpc Kept(stream A) returns (A); }")


def test_zigzag_fields_are_refused(sync):
    with pytest.raises(SchemaError, match="xla.A.a: sint32"):
        sync("1", "message A { sint64 a = 1; }")


def test_an_old_name_that_returns_is_no_longer_an_alias(sync, tmp_path):
    sync("1", "message A { int32 a = 1; }")
    sync("2", "message A { int32 b = 1; }")
    sync("3", "message A { int32 b = 1; int32 a = 2; }", migrations={("xla.A", "1"): {}})
    assert history(tmp_path).renames == []


def test_comments_survive_a_rename_and_a_move(sync, tmp_path):
    sync("1", "message A { int32 a = 1; } message Gone { A a = 1; }")
    file = tmp_path / "protos/xla/a.proto"
    file.write_text(
        file.read_text().replace("  int32 a = 1;", "  // Above.\n  int32 a = 1;  // Beside.")
    )
    text = sync("2", "message A { int32 b = 1; }", path="xla/moved/a.proto")
    assert "// Above. // Beside. // History: named a until jaxlib 1. int32 b = 1;" in text
    assert "message Gone" in text
    assert not file.exists()


def test_presence_survives_a_change_of_syntax(sync):
    sync("1", "message A { optional int32 a = 1; int32 b = 2; }")
    text = sync("2", "message A {}", head='edition = "2023"; package xla; ')
    assert "int32 a = 1;" in text
    assert "int32 b = 2 [features.field_presence = IMPLICIT];" in text


def test_a_second_run_changes_nothing(sync, tmp_path):
    sync("1", "message A { int32 old = 1; oneof o { int32 x = 2; int32 y = 3; } bool r = 4; }")
    newer = "message A { int32 new = 1; oneof o { int32 x = 2; } int32 r = 4; }"
    sync("2", newer)
    before = snapshot(tmp_path)
    sync("2", newer)
    assert snapshot(tmp_path) == before


def test_an_older_release_is_refused(sync):
    sync("2", "message A {}")
    with pytest.raises(SchemaError, match="oldest first"):
        sync("1", "message A {}")


def test_recovery_finds_descriptors_in_scope(tmp_path):
    for path in ("xla/a.proto", "xla/python/transfer/b.proto"):
        (tmp_path / path).parent.mkdir(parents=True)
        name = path[-7].upper()
        (tmp_path / path).write_text(f"{HEAD} message {name} {{}} service S{name} {{}}")
    files = compile_protos(tmp_path)
    for file in files:
        file.ClearField("source_code_info")
    library = b"\n\x0bxla/x.proto\0".join(file.SerializeToString() for file in files) + b"\0"
    found = recover([library])
    assert list(found) == ["xla/a.proto"]
    assert [message.name for message in found["xla/a.proto"].message_type] == ["A"]
    assert found["xla/a.proto"].service[0].name == "SA"
