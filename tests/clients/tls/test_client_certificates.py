"""Which clients' certificates are let in, and whom the EXTERNAL mechanism takes them for."""

import json
import os
import re
import signal
import ssl

import pika.exceptions
import pytest
from pika.credentials import ExternalCredentials

from support.api import http_get
from support.broker import FREE_PORT, port
from support.commands import Ctl
from support.pki import AUTHORITY, EXPIRED, FUTURE, REFUSED, Pki, connect
from support.waiting import wait_for

pytestmark = pytest.mark.leveret_only


VERSIONS = (ssl.TLSVersion.TLSv1_2, ssl.TLSVersion.TLSv1_3)
POLICY = "certificatePolicies=1.2.3.4"
DEMAND_FOR_POLICY = "policyConstraints=requireExplicitPolicy:0"
CRITICAL_POLICIES = ["certificatePolicies=critical,1.2.3.4", "inhibitAnyPolicy=critical,0"]
PERMITTED = "nameConstraints=critical,permitted"
ODD_SUBJECT = (
    "/C=DE/L=Köln/street=Main 1/O=A, B~/OU=x+OU=a/DC=shop/UID=u/SN=s/GN=g/title=t/serialNumber=5"
    "/mail=m@x/CN=#one /CN=two/emailAddress=a@b.test"
)
ODD_NAME = (
    r"EMAILADDRESS=a@b.test,CN=two,CN=\#one\ ,"
    r"0.9.2342.19200300.100.1.3=\<\<22\,3\,109\,64\,120\>\>,"
    r"SERIALNUMBER=5,TITLE=t,GIVENNAME=g,SN=s,UID=u,DC=shop,OU=a+OU=x,O=A\, B\7E,2.5.4.9=Main 1,"
    r"L=K\C3\B6ln,C=DE"
)


def make_pki(folder):
    """Each authority NAME has a client NAME-client."""
    pki = Pki(folder)
    for name, issuer, options in [
        ("ca", None, {}),
        ("other", None, {}),
        ("expired-root", None, {"dates": EXPIRED}),
        ("early-root", None, {"dates": FUTURE}),
        ("middle", "ca", {}),
        ("lower", "middle", {}),
        ("orphan", "other", {}),
        ("expired", "ca", {"dates": EXPIRED}),
        ("early", "ca", {"dates": FUTURE}),
        ("leaf", "ca", {"extensions": ["basicConstraints=CA:FALSE"]}),
        ("plain", "ca", {"extensions": ()}),
        ("no-signer", "ca", {"extensions": [AUTHORITY[0], "keyUsage=digitalSignature"]}),
        ("strict", "ca", {"extensions": [*AUTHORITY, POLICY, DEMAND_FOR_POLICY]}),
        ("corporate", "ca", {"extensions": [*AUTHORITY, *CRITICAL_POLICIES]}),
        ("mail-only", "ca", {"extensions": [*AUTHORITY, f"{PERMITTED};email:shop.test"]}),
        (
            "shop-only",
            "ca",
            {"extensions": [*AUTHORITY, f"{PERMITTED};dirName:n", "[n]", "O=Shop"]},
        ),
        ("forger", None, {"subject": "/O=Shop/CN=ca"}),
    ]:
        pki.issue(name, issuer, **{"extensions": AUTHORITY} | options)
        pki.issue(f"{name}-client", name)
    pki.issue("server", "ca")
    pki.issue("lapsed", "ca", dates=EXPIRED)
    pki.issue("version-1", "ca", extensions=(), key="rsa:2048")
    pki.issue("forged-version-1", "forger", extensions=())
    pki.issue("marked", "ca", extensions=[AUTHORITY[0]])
    pki.issue("for-servers", "ca", extensions=["extendedKeyUsage=serverAuth"])
    pki.issue("unknown-demand", "ca", extensions=["1.2.3.4=critical,DER:05:00"])
    pki.issue("with-policy", "strict", ["certificatePolicies=critical,1.2.3.4"])
    pki.issue("wrong-key", "ca", ["keyUsage=keyEncipherment", "extendedKeyUsage=clientAuth"])
    pki.issue("own-mail", "mail-only", ["subjectAltName=email:a@shop.test"])
    pki.issue("other-mail", "mail-only", ["subjectAltName=email:a@other.test"])
    pki.issue("other-subject-mail", "mail-only", subject="/CN=x/emailAddress=a@other.test")
    pki.issue("other-company", "shop-only", subject="/O=Other/CN=x")
    pki.issue("pinned")
    pki.issue("odd", "ca", subject=ODD_SUBJECT)
    return pki


@pytest.fixture(scope="module")
def pki(tmp_path_factory):
    return make_pki(tmp_path_factory.mktemp("pki"))


TRUSTED = "ca expired-root early-root middle orphan expired early leaf plain no-signer pinned"
# The certificates that a client shows, and whether it gets in with TRUSTED and a depth of 1.
# RabbitMQ agrees, except that it takes `leaf` and `plain`, which are no authorities, for issuers.
CHAINS = {
    "ca-client": True,
    "ca-client ca": True,
    "middle-client": True,
    "middle-client middle": True,
    "middle-client ca middle": True,
    "version-1": True,
    "marked": True,
    "with-policy strict": True,
    "strict-client strict": False,
    "corporate-client corporate": True,
    "own-mail mail-only": True,
    "other-mail mail-only": False,
    "other-subject-mail mail-only": False,
    "shop-only-client shop-only": True,
    "other-company shop-only": False,
    "wrong-key": False,
    "": False,
    "lapsed": False,
    "expired-client": False,
    "expired-client expired": False,
    "early-client": False,
    "expired-root-client": False,
    "early-root-client": False,
    "lower-client lower middle": False,
    "lower-client lower": False,
    "orphan-client": False,
    "other-client other": False,
    "leaf-client": False,
    "plain-client": False,
    "no-signer-client": False,
    "forger-client": False,
    "forged-version-1": False,
    "for-servers": False,
    "unknown-demand": False,
    "pinned": False,
}


def rabbitmq_conf(pki, more="", trusted=TRUSTED):
    return f"""
        listeners.ssl.default = {FREE_PORT}
        ssl_options.cacertfile = {pki.bundle(*trusted.split())}
        ssl_options.certfile = {pki}/server.pem
        ssl_options.keyfile = {pki}/server.key
        ssl_options.verify = verify_peer
        {more}
    """


def is_admitted(broker, pki, chain, version=None):
    try:
        return connect(broker, pki.context(*chain.split(), version=version)).is_open
    except REFUSED:
        return False


@pytest.mark.parametrize("version", VERSIONS)
def test_chains_are_judged_as_rabbitmq_judges_them(start_broker, etc, pki, version):
    broker = start_broker(env=etc({"rabbitmq.conf": rabbitmq_conf(pki, "ssl_options.depth = 1")}))
    assert {chain: is_admitted(broker, pki, chain, version) for chain in CHAINS} == CHAINS
    wait_for(lambda: "CN=pinned,O=Shop is refused" in broker.log)
    assert "an intermediate certificate in its chain has expired" in broker.log
    assert "CN=expired-root,O=Shop expired at" in broker.log


def test_own_settings_also_trust_an_authority_whose_issuer_is_left_out(start_broker, pki):
    broker = start_broker(f"""
        amqps_listen = "{FREE_PORT}"
        https_listen = "{FREE_PORT}"
        [tls]
        certificate = "{pki}/server.pem"
        key = "{pki}/server.key"
        client_ca = "{pki.bundle(*TRUSTED.split())}"
    """)
    deeper = ["lower-client lower middle", "lower-client lower"]
    expected = CHAINS | dict.fromkeys(["orphan-client", "pinned", *deeper], True)
    assert {chain: is_admitted(broker, pki, chain) for chain in CHAINS} == expected

    https = port(broker, "https")
    assert http_get(https, "/api/overview", tls=pki.context("ca-client"))[0] == 200
    for chain in ([], ["expired-client"]):
        with pytest.raises(REFUSED):
            http_get(https, "/api/overview", tls=pki.context(*chain))
    with pytest.raises(pika.exceptions.AuthenticationError):
        connect(broker, pki.context("ca-client"), credentials=ExternalCredentials())


@pytest.mark.parametrize(
    ("check", "admitted"),
    [
        ("true", ["good"]),
        ("peer", ["good", "gone-client gone"]),
        ("best_effort", ["good", "listless-client listless", "stale-client stale"]),
    ],
)
def test_revocation_lists(start_broker, etc, tmp_path, check, admitted):
    pki, lists = Pki(tmp_path), tmp_path / "lists"
    pki.issue("ca", extensions=AUTHORITY)
    for name in ("server", "good", "revoked"):
        pki.issue(name, "ca")
    for name in ("gone", "listless", "stale"):
        pki.issue(name, "ca", AUTHORITY)
        pki.issue(f"{name}-client", name)
    lists.mkdir()
    (lists / "a.r0").write_text(pki.revocation_list("ca", dates=(-100_000, 100_000)))
    (lists / "a.r1").write_text(pki.revocation_list("ca", "revoked", "gone"))
    (lists / "b.r0").write_text(pki.revocation_list("gone"))
    (lists / "c.r0").write_text(pki.revocation_list("stale", dates=EXPIRED))
    more = f"""
        ssl_options.crl_check = {check}
        ssl_options.crl_sources.0 = dir
        ssl_options.crl_sources.0.path = {lists}
    """
    broker = start_broker(env=etc({"rabbitmq.conf": rabbitmq_conf(pki, more, "ca")}))
    chains = ["good", "revoked", *(f"{own}-client {own}" for own in ("gone", "listless", "stale"))]
    assert [chain for chain in chains if is_admitted(broker, pki, chain)] == admitted

    # A revocation takes effect even while other files are broken. Of two lists from
    # the same second, the higher number counts.
    (pki / "server.key").write_text("")
    (lists / "d.r0").write_text("truncated")
    (lists / "a.r2").write_text(pki.revocation_list("ca", "good"))
    os.kill(broker.pid, signal.SIGHUP)
    wait_for(lambda: not is_admitted(broker, pki, "good"))


@pytest.mark.parametrize(
    ("source", "certificate", "user"),
    [
        ("distinguished_name", "ca-client", "CN=ca-client,O=Shop"),
        ("distinguished_name", "odd", ODD_NAME),
        ("common_name", "version-1", "version-1"),
        ("common_name", "odd", "#one ,two"),
        ("subject_alternative_name", "ca-client", "ca-client.test"),
        ("subject_alt_name\nssl_cert_login_san_index = 1", "ca-client", "second.test"),
    ],
    ids=lambda value: value[:20],
)
def test_external_logs_in_the_user_that_is_named(start_broker, etc, pki, source, certificate, user):
    more = f"""
        ssl_options.fail_if_no_peer_cert = false
        auth_mechanisms.1 = PLAIN
        auth_mechanisms.2 = EXTERNAL
        ssl_cert_login_from = {source}
    """
    broker = start_broker(env=etc({"rabbitmq.conf": rabbitmq_conf(pki, more)}))
    ctl, external = Ctl(broker), ExternalCredentials()
    with pytest.raises(pika.exceptions.ProbableAuthenticationError):
        connect(broker, pki.context(certificate), credentials=external)
    assert "login refused" in broker.log
    assert 'user="{}"'.format(user.replace("\\", "\\\\")) in broker.log
    ctl("add_user", user, "unused")
    ctl("set_permissions", user, "", "", "")
    connect(broker, pki.context(certificate), credentials=external)
    listed = ctl.json("list_connections", "user", "auth_mechanism")
    assert listed == [{"user": user, "auth_mechanism": "EXTERNAL"}]

    assert connect(broker, pki.context()).is_open
    with pytest.raises(pika.exceptions.AuthenticationError):
        connect(broker, pki.context(), credentials=external)


@pytest.mark.parametrize(
    ("version", "protocol", "exchange"),
    [(VERSIONS[0], "tlsv1.2", "ecdhe_ecdsa"), (VERSIONS[1], "tlsv1.3", "any")],
)
def test_api_shows_what_the_handshake_settled(start_broker, etc, pki, version, protocol, exchange):
    broker = start_broker(env=etc({"rabbitmq.conf": rabbitmq_conf(pki)}))
    connect(broker, pki.context("ca-client", version=version))
    (shown,) = json.loads(http_get(port(broker, "http"), "/api/connections")[1])
    fields = ["ssl_protocol", "ssl_key_exchange", "ssl_cipher", "ssl_hash"]
    assert [shown[field] for field in fields] == [protocol, exchange, "aes_256_gcm", "aead"]
    assert shown["peer_cert_subject"] == "CN=ca-client,O=Shop"
    assert shown["peer_cert_issuer"] == "CN=ca,O=Shop"
    assert re.fullmatch(r"[-\d]+T[:\d]+Z - [-\d]+T[:\d]+Z", shown["peer_cert_validity"])


def test_certificate_without_the_name_is_refused_with_the_reason(start_broker, etc, pki):
    more = "auth_mechanisms.1 = EXTERNAL\nssl_cert_login_from = subject_alt_name"
    broker = start_broker(env=etc({"rabbitmq.conf": rabbitmq_conf(pki, more)}))
    with pytest.raises(pika.exceptions.ProbableAuthenticationError):
        connect(broker, pki.context("version-1"), credentials=ExternalCredentials())
    assert "CN=version-1,O=Shop has no alternative name" in broker.log
