"""Regular expressions in the dialect of Erlang's PCRE, and names that tell dialects apart."""

from ..script import Dice

NAMES = [
    *("orders", "Orders", "orders.eu", "orders-1", "orders_1", "orders\n", "x\norders", "a", "aa"),
    *("a b", "a+b", "a{2}", "[a]", "a\\b", "42", "_", "-", "amq.gen-x", "\r", "a\tb", "\x0b"),
    *(
        "café",
        "CAFÉ",
        "cafe",
        "é",
        "ª",
        "ß",
        "٤٢",
        "\u00a0",
        "\u0085",
        "\u212a",
        "订单",
        "あ",
        "🐇",
    ),
]
WHOLE = [
    *(".*", "", "^$", "^", "orders", "^orders$", r"^orders\.", r"^(amq\.gen.*|orders)$"),
    *(r"^\w+$", r"^[\w-.]+$", r"^[\w.-]{1,255}$", r"^\Qorders.eu\E$", r"^(?!amq\.).*", "^.{4}$"),
    *(
        "(?i)^CAFÉ$",
        "(?i)k",
        "(?i)^[^é]+$",
        r"^caf\xe9$",
        r"^caf\xc3\xa9$",
        r"^caf\x{e9}$",
        "^[a-zé]+$",
    ),
    *(r"^(a)\1$", r"^(?<n>a)\k<n>$", r"^(?P<n>a)(?P=n)$", r"^(a|\[(?1)\])$", r"^(o)?(?(1)r|a)"),
    *("(?x) ^ or ders  # comment", "(?#comment)^a", "(?s)^.+$", "(?m)^orders$", "(?U)^a+$"),
    *("(*UTF8)^.{4}$", r"(*UTF8)(*UCP)^\w+$", "(*ANYCRLF)^.$", r"(?<=s)\.", r"(?<!s)\d", r"s\K\."),
    *("^a{,2}$", "a{2", "^[[:alpha:]]+$", "[[:<:]]eu", "^[a&&b]$", "^[]a[]+$", "^[^]]+$", "[a--b]"),
    *(r"\<a", r"\_", r"\y", r"^\N+$", r"\R", r"^\X$", r"^\C$", r"\141", r"\o{141}", r"\cI", r"\e"),
]
# RabbitMQ refuses each of these.
BROKEN = ["*", "(", "[a", "a{2,1}", "[b-a]", "\\", r"(?<=a+)b", r"\u0061", "[[:nothing:]]", r"\2"]
ATOMS = [
    *(".", ".", "a", "orders", "caf", "é", r"\.", "-", "[a-z]", "[^a-z]", "[é]", "[^é]", "[à-ÿ]"),
    *(r"\w", r"\w", r"\W", r"\d", r"\D", r"\s", r"\S", r"\h", r"\v", r"[\w-]", r"[\d\s]", r"[^\W]"),
    *("[[:alnum:]]", "[[:upper:]]", "[[:space:]]", "[[:^ascii:]]", "[[:print:]]", "[[:punct:]]"),
    *(r"\pL", r"\p{Lu}", r"\P{L}", r"\p{N}", r"\p{Han}", r"[\x80-\xff]", r"\Q+\E"),
]
REPEATS = ["", "", "", "+", "+", "*", "?", "{2}", "{1,4}", "+?", "++", "*+"]
STARTS = ["^", "^", "^", "", r"\A", r"\b", "(?i)^", r"\B"]
ENDS = ["$", "$", "$", "", r"\z", r"\Z", r"\b"]


def pattern(dice: Dice) -> str:
    if dice.chance(0.03):
        return dice.choice(BROKEN)
    if dice.chance(0.5):
        return dice.choice(WHOLE)
    middle = "".join(_piece(dice) for _ in range(dice.choice([1, 1, 2, 2, 3])))
    return dice.choice(STARTS) + middle + dice.choice(ENDS)


def _piece(dice: Dice) -> str:
    atom = dice.choice(ATOMS)
    if dice.chance(0.2):
        atom = f"{dice.choice(['(', '(?:', '(?>', '(?i:'])}{atom}|{dice.choice(ATOMS)})"
    return atom + dice.choice(REPEATS)
