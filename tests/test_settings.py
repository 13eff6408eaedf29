import pytest

from qa_node.errors import UsageError
from qa_node.runtime.addresses import Peer
from qa_node.settings import Settings


def test_flags_win_over_variables_and_those_over_the_file(tmp_path, monkeypatch):
    (tmp_path / "s.toml").write_text('port = 1\nui-port = 1\nae_title = "FILE"\n', encoding="utf-8-sig")
    monkeypatch.setenv("QA_NODE_PORT", "2")
    monkeypatch.setenv("QA_NODE_UI_PORT", "2")
    settings = Settings.load(tmp_path / "s.toml", port="3", host=None)
    assert (settings.port, settings.ui_port, settings.ae_title, settings.host) == (3, 2, "FILE", "127.0.0.1")


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ({"port": "70000"}, "port = '70000'"),
        ({"forward": "pacs:104"}, "AET@HOST:PORT"),
        ({"ae_title": "x" * 17}, "1 to 16 ASCII"),
        ({"route": ["AI@ai:104", {"to": "AI@ai:104", "name": "twice"}]}, "same destination"),
        ({"route": [{"to": "AI@ai:104", "tolerate": ["implants"]}]}, "route.0.tolerate.0"),
        ({"id_key": "short"}, "id_key: "),
        ({"idle_secs": 3}, "idle_secs"),
        ({"rules": [{"pre": {}, "post": {}}]}, "same volume"),
    ],
)
def test_a_wrong_value_is_named(flags, words):
    with pytest.raises(UsageError, match=words):
        Settings.load(**flags)


def test_routes_and_urls_may_be_lines_of_a_variable(monkeypatch):
    monkeypatch.setenv("QA_NODE_ROUTE", "AI@ai:104\nOTHER@ai:105")
    monkeypatch.setenv("QA_NODE_NOTIFY", "mailto://example.org?to=a@example.org,b@example.org")
    settings = Settings.model_validate_json(Settings.load().model_dump_json())
    assert [route.ae_title for route in settings.route] == ["AI", "OTHER"] and len(settings.notify) == 1


def test_peers():
    assert Peer.parse("MY PACS@[::1]:104") == ("MY PACS", "::1", 104)
