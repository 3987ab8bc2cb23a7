"""RabbitMQ's password hashes."""

import base64
import hashlib

SALT = b"salt"


def password_hash(password: str, algorithm: str = "sha256") -> str:
    digest = hashlib.new(algorithm, SALT + password.encode()).digest()
    return base64.b64encode(SALT + digest).decode()


def hashing_module(algorithm: str) -> str:
    return f"rabbit_password_hashing_{algorithm}"


def hashed(password: str, algorithm: str = "sha256") -> dict[str, str]:
    """The fields that give a user this password."""
    return {
        "password_hash": password_hash(password, algorithm),
        "hashing_algorithm": hashing_module(algorithm),
    }
