import pytest

from envforge.engines import list_reuse
from support.registry import Server


@pytest.fixture
def asks_again(world, envforge):
    """Whether a second run asks the channel's server for anything."""

    def run(*flags, headers=()):
        with Server(world.channel.folder, headers=dict(headers)) as server:
            command = ("resolve", "python", "--cpu", "-c", server.url, "--override-channels")
            assert envforge(*command).code == 0
            server.log.clear()
            assert envforge(*command, *flags).code == 0
            return bool(server.log)

    return run


def test_a_small_channel_is_always_asked(asks_again):
    assert asks_again()


class TestALargeChannel:
    @pytest.fixture(autouse=True)
    def _any_size_is_large(self, monkeypatch):
        monkeypatch.setattr(list_reuse, "_LEAST_BYTES", 1)

    def test_it_is_reused_for_a_while(self, asks_again):
        assert not asks_again()

    def test_update_asks(self, asks_again):
        assert asks_again("--update")

    def test_the_variable_turns_it_off(self, asks_again, monkeypatch):
        monkeypatch.setenv("ENVFORGE_LIST_MAX_AGE", "0")
        assert asks_again()

    @pytest.mark.parametrize(
        "header",
        [
            ("ETag", '"1"'),
            ("Last-Modified", "Mon, 01 Jan 2024 00:00:00 GMT"),
            ("Cache-Control", "no-cache"),
        ],
    )
    def test_a_servers_own_rule_holds(self, asks_again, header):
        assert asks_again(headers=[header])
