"""A user is made, changed and deleted in every form, and logs in after each change."""

from ..actions.access import IsConnected, LogIn
from ..actions.api import Request
from ..broker import Login
from ..names import PREFIX
from ..script import Action, Dice, Script, Table
from ..side import VHOST
from .users import PROTECTED_TAGS, logins, rights, user_fields

CHANGES = 4
NAMES = [f"{PREFIX}user", f"{PREFIX}user", f"{PREFIX}Üser 1"]
KEPT = "(kept connection)"


def generate(seed: int) -> Script:
    dice = Dice(seed)
    name = dice.choice(NAMES)
    path = f"/users/{name}"
    grant = Request("PUT", f"/permissions/{VHOST}/{name}", rights(".*"))
    actions: list[Action] = [Request("PUT", f"/vhosts/{VHOST}", {})]
    for number in range(CHANGES):
        if number and dice.chance(0.2):
            actions += _removal(dice, name)
        else:
            actions.append(_change(dice, name))
            if number == 0 or dice.chance(0.5):
                actions.append(grant)
        actions += [Request("GET", path), Request("GET", f"{path}/permissions")]
        actions += logins(dice, name)
    actions.append(LogIn(Login(name.upper(), "one", VHOST)))
    actions.append(LogIn(Login(name, "one", f"{PREFIX}missing")))
    # Only an import can take the tag `protected` away, so that the user can be deleted.
    unprotect = {"users": [{"name": name, "tags": "", "password_hash": ""}]}
    return Script(actions, [f"/vhosts/{VHOST}", path], last_import=unprotect)


def _change(dice: Dice, name: str) -> Action:
    fields = user_fields(dice)
    if dice.chance(0.1):
        fields["tags"] = dice.choice(PROTECTED_TAGS)
    if dice.chance(0.1):
        fields["permissions"] = {VHOST: rights("^own")}
    if dice.chance(0.7):
        return Request("PUT", f"/users/{name}", fields)
    file: Table = {"users": [{"name": name} | fields]}
    if dice.chance(0.3):
        # In a file from before 3.6, a hash that names no algorithm is MD5.
        version = dice.choice(["rabbit_version", "rabbitmq_version"])
        file[version] = dice.choice(["3.5.7", "3.6.0", "4.2.5"])
    return Request("POST", "/definitions", file)


def _removal(dice: Dice, name: str) -> list[Action]:
    removal = dice.choice(
        [
            Request("DELETE", f"/users/{name}"),
            Request("POST", "/users/bulk-delete", {"users": [name]}),
            Request("DELETE", f"/permissions/{VHOST}/{name}"),
            Request("PUT", f"/user-limits/{name}/max-connections", {"value": 0}),
        ]
    )
    return [LogIn(Login(name, "one", VHOST), keep_as=KEPT), removal, IsConnected(KEPT, 0.05)]
