import pytest

from qa_node.errors import UsageError
from qa_node.runtime.user_tables import key, read_table

COLUMNS = {"id": ("UID",), "finding": (), "side": ()}


@pytest.mark.parametrize(
    "content",
    [
        b"id,finding\n007,implant\n",
        b"\xef\xbb\xbfID;Finding\r\n007;implant\r\n;\r\n",
        b'Cases, by Ren\xc3\xa9e\n\n"Finding"\t uid \tnote\nimplant\t007 \n\n',
        b"sep=;\nid;finding;;\n\n007;implant\n",
    ],
)
def test_a_table_reads_the_same_however_it_was_saved(tmp_path, content):
    (tmp_path / "t.csv").write_bytes(content)
    assert read_table(tmp_path / "t.csv", COLUMNS, ["side"]) == [{"id": "007", "finding": "implant", "side": ""}]


@pytest.mark.parametrize("content", [b"", b"007,implant", b"PK\3\4 a workbook"])
def test_without_the_header_the_columns_are_named(tmp_path, content):
    (tmp_path / "t.csv").write_bytes(content)
    with pytest.raises(UsageError, match="columns id and finding"):
        read_table(tmp_path / "t.csv", COLUMNS, ["side"])


@pytest.mark.parametrize(("encoding", "line"), [("cp1252", 3), ("utf-16", 1)])
def test_another_encoding_is_named_and_never_garbles_a_name(tmp_path, encoding, line):
    (tmp_path / "t.csv").write_text("id,finding\n1,Bonn\n2,Köln\n", encoding)
    with pytest.raises(UsageError, match=f"line {line} .* Windows-1252 or UTF-16"):
        read_table(tmp_path / "t.csv", COLUMNS, ["side"])


def test_identifiers_match_without_their_leading_zeros():
    assert key("00AB1") == key("ab1") != key("ab10")
    assert key("Ko\u0308ln") == key("KÖLN")
