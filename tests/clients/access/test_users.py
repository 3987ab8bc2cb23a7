"""Nobody gets in whom RabbitMQ would refuse."""

import base64
import hashlib

import pika
import pytest

from support.api import EVERYTHING, Api, path
from support.broker import log_in
from support.commands import Ctl
from support.errors import channel_error


def hashed(password, algorithm="sha256"):
    digest = hashlib.new(algorithm, b"salt" + password.encode()).digest()
    return base64.b64encode(b"salt" + digest).decode()


def import_user(api, version="4.2.5", **user):
    permissions = [{"user": "app", "vhost": "/"} | EVERYTHING]
    users = [{"name": "app", "tags": "management"} | user]
    api.do(
        "POST",
        "definitions",
        {"rabbit_version": version, "users": users, "permissions": permissions},
    )


def gets_in(api, password):
    """Over AMQP, which HTTP must agree with."""
    try:
        log_in(api.broker, "app", password).close()
    except pika.exceptions.ProbableAuthenticationError:
        is_admitted = False
    else:
        is_admitted = True
    assert Api(api.broker).log_in("app", password).request("GET", "whoami").status == (
        200 if is_admitted else 401
    )
    return is_admitted


@pytest.mark.parametrize(
    "user", [{"password_hash": hashed("")}, {"password": ""}, {"password_hash": "AAAA"}]
)
def test_a_blank_password_never_logs_in(api, user):
    import_user(api, **user)
    assert not gets_in(api, "")


@pytest.mark.parametrize(
    "given", [{"hashing_algorithm": "rabbit_password_hashing_md5"}, {"version": "3.5.7"}]
)
def test_an_md5_user_is_imported_and_exported(api, given):
    import_user(api, password_hash=hashed("old", "md5"), **given)
    api.broker.restart(kill=True)
    api = Api(api.broker)
    assert gets_in(api, "old")
    assert not gets_in(api, "other")
    assert api.get("users/app")["hashing_algorithm"] == "rabbit_password_hashing_md5"


@pytest.mark.parametrize("way", ["put", "import"])
def test_a_password_that_is_left_out_ends(api, way):
    api.add_user("app")
    api.do("PATCH", "leveret/users/app", {"tags": "monitoring"})
    assert api.request("PUT", "users/app", {}).json["reason"] == "tags_not_present"
    assert gets_in(api, "app")
    if way == "put":
        api.put("users/app", {"tags": "management"})
    else:
        import_user(api)
    assert not gets_in(api, "app")


def test_a_new_user_can_bring_its_permissions(api):
    user = {"password_hash": hashed("app"), "administrator": True, "permissions": {"/": EVERYTHING}}
    api.put("users/app", user)
    assert gets_in(api, "app")
    assert api.get("users/app")["tags"] == ["administrator"]


def test_a_protected_user_is_changed_only_by_the_operator(api):
    api.add_user("app", tags="management,protected")
    for method, route, body in [
        ("PUT", "users/app", {"password": "taken", "tags": ""}),
        ("PATCH", "leveret/users/app", {"password": "taken"}),
        ("DELETE", "users/app", None),
        ("POST", "users/bulk-delete", {"users": ["app"]}),
    ]:
        assert api.request(method, route, body).status == 400
    assert gets_in(api, "app")
    Ctl(api.broker)("delete_user", "app")
    assert not gets_in(api, "app")


@pytest.mark.parametrize(
    "header", ["x_forwarded_for", "forwarded", "x_real_ip", "x_forwarded_host", "via"]
)
def test_guest_is_refused_through_a_proxy(api, header):
    proxied = {header: "127.0.0.1"}
    assert api.request("GET", "whoami", **proxied).status == 401
    login = {"username": "guest", "password": "guest"}
    assert Api(api.broker, None).request("POST", "leveret/session", login, **proxied).status == 401
    assert api.add_user("app").request("GET", "whoami", **proxied).status == 200


def test_guest_stays_on_loopback_with_a_new_password(api):
    api.put("users/guest", {"password_hash": hashed("better"), "tags": "administrator"})
    api.log_in("guest", "better")
    assert api.request("GET", "whoami").status == 200
    assert api.request("GET", "whoami", x_forwarded_for="203.0.113.5").status == 401


@pytest.mark.parametrize(
    ("pattern", "allowed", "refused"),
    [
        (r"^\w+$", "cafe", "café"),
        (r"^[\w-.]+$", "a-b.c", "a,b"),
        (r"^[\w.-]{1,255}$", "a-b.c", "a b"),
        (r"^\Qa.b\E$", "a.b", "axb"),
    ],
)
def test_permissions_are_in_erlangs_dialect(api, pattern, allowed, refused):
    api.add_user("app", configure=pattern)
    channel = api.connect_as("app").channel()
    channel.queue_declare(allowed)
    with channel_error(403):
        channel.queue_declare(refused)


def test_two_brokers_on_one_host_keep_their_own_cookies(api, start_broker):
    """A browser keeps one cookie of each name for a host, whatever the port."""
    consoles, jar = [Api(api.broker, None), Api(start_broker(), None)], {}
    for console in consoles:
        answer = console.do(
            "POST", path("leveret", "session"), {"username": "guest", "password": "guest"}
        )
        name, value = answer.headers["set-cookie"].split(";")[0].split("=")
        jar[name] = value
    cookies = "; ".join(f"{name}={value}" for name, value in jar.items())
    assert [console.request("GET", "whoami", cookie=cookies).status for console in consoles] == [
        200,
        200,
    ]


def test_a_tag_in_a_list_is_not_split(api):
    import_user(api, password_hash=hashed("app"), tags=["own,administrator"])
    assert Api(api.broker, "app").request("GET", "whoami").status == 401


@pytest.mark.parametrize(
    "user",
    [
        {"password": "secret"},
        {"password": "secret", "password_hash": "", "tags": ""},
        {"password": None, "tags": ""},
    ],
)
def test_a_user_that_rabbitmq_refuses_is_not_created(api, user):
    assert api.request("PUT", "users/ada", user).status == 400
    assert api.request("POST", "definitions", {"users": [user | {"name": "ada"}]}).status == 400
    assert api.request("GET", "users/ada").status == 404
