"""The commands that encrypt and decrypt the values of RabbitMQ's settings."""

import pytest

from support.broker import log_in
from support.commands import Ctl

pytestmark = pytest.mark.leveret_only


# RabbitMQ 4.2.5 made these from `s3cret`, with the passphrase `pass`.
BINARY_TERM = '{encrypted,<<"MINF/WzmYJYaFgR3R8NZ1rcxvmreZccdPkxXZAD4enQOYMmU2iSgOwi6QQyEl0AG">>}'
STRING_TERM = "encrypted:yMDsLgjVx/mtdghYVF5AFvzx4mGFm8AJ9iwb+YEnLXMubiWBr3TVzKdr59gTNige"


@pytest.fixture
def offline(make_broker):
    ctl = Ctl(make_broker())
    return lambda *arguments, **options: ctl("-q", *arguments, **options).strip()


def test_rabbitmqs_values_are_decrypted(offline):
    assert offline("decode", BINARY_TERM, "pass") == '<<"s3cret">>'
    assert offline("decrypt_conf_value", f'"{STRING_TERM}"', stdin="pass\n") == '"s3cret"'
    assert "Failed to decrypt" in offline("decode", BINARY_TERM, "wrong", status=69)


def test_each_cipher_and_hash_reads_back(offline):
    ciphers, hashes = (offline(name)[1:-1].split(", ") for name in ("list_ciphers", "list_hashes"))
    for choice in [("--cipher", name) for name in ciphers] + [("--hash", name) for name in hashes]:
        flags = [*choice, "--iterations", "3"]
        term = offline("encode", '<<"a \\"b\\"">>', "pass", *flags)
        assert offline("decode", term, "pass", *flags) == '<<"a \\"b\\"">>'
    offline("encode", "a", "pass", "--cipher", "rc4", status=65)


def test_a_broker_starts_with_an_encrypted_password(offline, etc, make_broker):
    value = offline("encrypt_conf_value", stdin="s3cret\npass\n")
    assert value != offline("encrypt_conf_value", "s3cret", "pass")
    files = {
        "rabbitmq.conf": f"default_user = shop\ndefault_pass = {value}\n",
        "advanced.config": '[{rabbit, [{config_entry_decoder, [{passphrase, <<"pass">>}]}]}].',
    }
    assert log_in(make_broker(env=etc(files)).start(), "shop", "s3cret").is_open
