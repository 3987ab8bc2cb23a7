"""Definitions that are imported at each start."""

import json

import pika.exceptions
import pytest

from support.broker import BINARY, log_in
from support.commands import Ctl, run

pytestmark = pytest.mark.leveret_only


@pytest.fixture
def definitions(tmp_path):
    password_hash = run(BINARY, "ctl", "hash_password", "pw").stdout.strip()
    rights = dict.fromkeys(("configure", "write", "read"), ".*")
    content = {
        "users": [{"name": "shop", "password_hash": password_hash, "tags": []}],
        "vhosts": [{"name": "store"}],
        "permissions": [{"user": "shop", "vhost": "store"} | rights],
        "queues": [{"name": "orders", "vhost": "store", "durable": True}],
    }
    (tmp_path / "definitions").mkdir()
    path = tmp_path / "definitions/all.json"
    path.write_text(json.dumps(content), encoding="utf-8-sig")
    return path


@pytest.mark.parametrize("key", ["load_definitions", "management.load_definitions"])
def test_definitions_replace_the_defaults(start_broker, etc, definitions, key):
    broker = start_broker(env=etc({"rabbitmq.conf": f"{key} = {definitions}"}))
    for _ in range(2):
        log_in(broker, "shop", "pw", "store").channel().queue_declare("orders", passive=True)
        assert Ctl(broker).rows("list_vhosts") == [["store"]]
        with pytest.raises(pika.exceptions.ProbableAuthenticationError):
            broker.connect()
        etc({"rabbitmq.conf": ""})
        broker.restart(kill=True)


def test_a_kill_just_after_the_start_does_not_bring_guest(start_broker, etc, definitions):
    broker = start_broker(env=etc({"rabbitmq.conf": f"load_definitions = {definitions}"}))
    broker.kill()
    etc({"rabbitmq.conf": ""})
    broker.start()
    assert Ctl(broker).rows("list_users") == [["shop", "[]"]]


@pytest.mark.parametrize(
    ("conf", "variables"),
    [
        ("default_user = ops\ndefault_pass = pw\ndefault_vhost = own", {}),
        ("", {"RABBITMQ_DEFAULT_USER": "ops", "RABBITMQ_DEFAULT_PASS": "pw"}),
        ("default_user_tags.administrator = true", {}),
    ],
)
def test_default_user_is_not_created_beside_definitions(
    start_broker, etc, definitions, conf, variables
):
    files = {"rabbitmq.conf": conf, "conf.d/definitions.conf": f"load_definitions = {definitions}"}
    broker = start_broker(env=etc(files) | variables)
    assert Ctl(broker).rows("list_users") == [["shop", "[]"]]
    assert Ctl(broker).rows("list_vhosts") == [["store"]]
    assert "are not created, because definitions are loaded" in broker.log
    if conf:
        etc({"conf.d/definitions.conf": ""})
        broker.restart()
        assert Ctl(broker).rows("list_users") == [["shop", "[]"]]


def test_every_source_of_definitions_is_imported(start_broker, etc, definitions, tmp_path):
    (definitions.parent / "more").write_text('{"vhosts": [{"name": "more"}]}')
    (tmp_path / "last.json").write_text('{"vhosts": [{"name": "last"}]}')
    conf = f"load_definitions = {definitions.parent}\n"
    conf += f"management.load_definitions = {tmp_path}/last.json"
    broker = start_broker(env=etc({"rabbitmq.conf": conf}))
    assert sorted(Ctl(broker).rows("list_vhosts")) == [["last"], ["more"], ["store"]]


def test_named_user_exists_beside_definitions(start_broker, definitions):
    broker = start_broker(f'definitions = "{definitions}"\n[user]\nname = "ops"\npassword = "pw"')
    assert log_in(broker, "ops", "pw").is_open
    assert log_in(broker, "shop", "pw", "store").is_open


@pytest.mark.parametrize(("skip", "queues"), [("true", []), ("false", [["orders"]])])
def test_unchanged_definitions(start_broker, etc, definitions, skip, queues):
    conf = (
        "definitions.import_backend = local_filesystem\n"
        f"definitions.local.path = {definitions.parent}\ndefinitions.skip_if_unchanged = {skip}"
    )
    broker = start_broker(env=etc({"rabbitmq.conf": conf}))
    Ctl(broker)("delete_queue", "-p", "store", "orders")
    broker.restart()
    assert Ctl(broker).rows("list_queues", "-p", "store", "name") == queues
