"""The forms that a user can have in a PUT or a definitions file, and logins to try it with."""

from typing import Any

from ..actions.access import LogIn
from ..actions.api import Request
from ..broker import Login
from ..script import Action, Dice, Table
from ..side import VHOST
from .passwords import hashed, password_hash

PASSWORDS = ["one", "one", "two", "pä:ß wörd", ""]
TAGS: list[Any] = [
    *("management", "", "administrator", "monitoring,policymaker", " management , other "),
    *(["management"], [], ["administrator", "other"], [" management"], ["management,monitoring"]),
    *("Management", "management monitoring", "impersonator", "none"),
]
PROTECTED_TAGS: list[Any] = ["protected,management", ["protected"]]
LIMITS: list[Any] = [{}, {"max-connections": 0}, {"max-connections": 9}, {"max-channels": -1}]


def rights(pattern: str) -> Table:
    return dict.fromkeys(("configure", "write", "read"), pattern)


def user_fields(dice: Dice) -> Table:
    fields = _credentials(dice)
    if dice.chance(0.04):
        fields["administrator"] = dice.choice([True, False, "true"])
    elif dice.chance(0.96):
        fields["tags"] = dice.choice(TAGS)
    if dice.chance(0.2):
        fields["limits"] = dice.choice(LIMITS)
    return fields


def _credentials(dice: Dice) -> Table:
    password = dice.choice(PASSWORDS)
    algorithm = dice.choice(["sha256", "sha256", "sha512", "md5"])
    usual: list[Table] = [
        {"password": password},
        hashed(password, algorithm),
        hashed(password, algorithm),
        {"password_hash": password_hash(password, algorithm)},
        {"password_hash": ""},
        {},
    ]
    unusual: list[Table] = [
        {"password": password} | hashed("two"),
        {"password": password, "password_hash": ""},
        {"password": password, "hashing_algorithm": "rabbit_password_hashing_sha512"},
        hashed(password) | {"hashing_algorithm": "rabbit_password_hashing_sha512"},
        hashed(password) | {"hashing_algorithm": None},
        hashed(password) | {"hashing_algorithm": "SHA256"},
        {"password_hash": "c2FsdA=="},
        {"password_hash": "not base64"},
        {"password_hash": None},
        {"password": None},
    ]
    return dice.choice(unusual if dice.chance(0.15) else usual)


def logins(dice: Dice, user: str) -> list[Action]:
    """Tries every password that the user may have had, over both protocols."""
    actions: list[Action] = []
    for password in dict.fromkeys(PASSWORDS):
        mechanism = dice.choice(["PLAIN", "PLAIN", "AMQPLAIN"])
        actions.append(LogIn(Login(user, password, VHOST, mechanism)))
        actions.append(Request("GET", "/whoami", login=Login(user, password)))
    return actions
