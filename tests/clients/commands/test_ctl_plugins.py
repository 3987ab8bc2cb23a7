"""rabbitmq-plugins, which needs no broker."""

import pytest

from support.commands import run

pytestmark = pytest.mark.leveret_only


@pytest.fixture
def file(tmp_path):
    return tmp_path / "enabled_plugins"


@pytest.fixture
def plugins(link, file):
    program = link("rabbitmq-plugins")

    def plugins(*arguments, status=0, path=file):
        result = run(program, *arguments, RABBITMQ_ENABLED_PLUGINS_FILE=str(path))
        assert result.returncode == status, result
        return result.stderr if status else result.stdout

    return plugins


def converge(plugins, wanted, **options):
    """What Ansible's rabbitmq_plugin does by default. Gives the changes that it made."""
    listed = plugins("-n", "rabbit", "list", "-E", "-m", **options).splitlines()
    changes = [("disable", name) for name in listed if " " not in name and name not in wanted]
    changes += [("enable", name) for name in wanted if name not in listed]
    for verb, name in changes:
        plugins("-n", "rabbit", verb, "--online", name, **options)
    return changes


@pytest.mark.parametrize("before", [None, "[].", "[rabbitmq_management,rabbitmq_prometheus]."])
def test_ansible_converges(plugins, file, before):
    if before:
        file.write_text(before)
    wanted = ["rabbitmq_management", "rabbitmq_consistent_hash_exchange"]
    assert converge(plugins, wanted)
    assert converge(plugins, wanted) == []
    assert file.read_text() == "[rabbitmq_consistent_hash_exchange,rabbitmq_management].\n"


def test_without_a_place_for_the_file_only_closing_the_port_fails(plugins, tmp_path):
    nowhere = tmp_path / "no/such/file"
    assert converge(plugins, ["rabbitmq_prometheus"], path=nowhere)
    plugins("disable", "rabbitmq_mqtt", path=nowhere)
    assert "cannot write" in plugins("disable", "rabbitmq_management", status=70, path=nowhere)


def test_management_is_on_until_it_is_disabled(plugins):
    plugins("enable", "--offline", "rabbitmq_prometheus")
    plugins("is_enabled", "rabbitmq_management", "rabbitmq_prometheus")
    assert "HTTP port closes" in plugins("disable", "rabbitmq_management")
    plugins("is_enabled", "rabbitmq_management", status=69)
    assert "HTTP port opens" in plugins("set", "rabbitmq_management")
    enabled = plugins("-q", "list", "-e", "-m").splitlines()
    assert "rabbitmq_consistent_hash_exchange" in enabled
    assert "rabbitmq_prometheus" not in enabled


def test_a_plugin_that_is_not_built_in_changes_nothing(plugins, file):
    refusal = plugins("enable", "rabbitmq_management", "rabbitmq_mqtt", status=70)
    assert "lacks rabbitmq_mqtt" in refusal
    assert not file.exists()
    assert str(file) in plugins("directories")
