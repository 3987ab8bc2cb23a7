"""Fields of the HTTP API that Leveret leaves out, or fills in another way."""

from ..matching import ABSENT, ITEM
from .evidence import Allowance, Evidence

ERLANG_FIELDS = {
    *("garbage_collection", "reductions", "erlang_version", "erlang_full_version", "net_ticktime"),
    *("gc_num", "gc_bytes_reclaimed", "context_switches", "proc_used", "metrics_gc_queue_length"),
    *("mnesia_ram_tx_count", "mnesia_disk_tx_count", "ra_open_file_metrics"),
    *("pending_raft_commands", "socket_opts", "cowboy_opts", "callbacks"),
}


def _is_about_erlang(evidence: Evidence) -> bool:
    keys = {key.removesuffix("_details") for key in evidence.mismatch.path}
    is_node_memory = evidence.request.path.endswith(("?memory=true", "?binary=true"))
    return bool(keys & ERLANG_FIELDS) or (is_node_memory and bool(keys & {"memory", "binary"}))


def _is_empty_object(evidence: Evidence) -> bool:
    """RabbitMQ writes some empty objects as empty lists."""
    return evidence.mismatch.rabbitmq == [] and evidence.mismatch.leveret == {}


def _is_reason_as_text(evidence: Evidence) -> bool:
    mismatch = evidence.mismatch
    is_term = isinstance(mismatch.rabbitmq, list) and isinstance(mismatch.leveret, str)
    return mismatch.field == "reason" and is_term


def _is_product(evidence: Evidence) -> bool:
    mismatch = evidence.mismatch
    return mismatch.field in ("product_name", "product_version") and mismatch.leveret is not ABSENT


def _is_value(field: str, rabbitmq: object, leveret: object, evidence: Evidence) -> bool:
    mismatch = evidence.mismatch
    return (mismatch.field, mismatch.rabbitmq, mismatch.leveret) == (field, rabbitmq, leveret)


def _is_argon2(evidence: Evidence) -> bool:
    modules = ("rabbit_password_hashing_sha256", "leveret_password_hashing_argon2")
    return _is_value("hashing_algorithm", *modules, evidence)


def _is_plain_form(evidence: Evidence) -> bool:
    """RabbitMQ exports an imported placeholder as it came, and Leveret what it stands for."""
    mismatch = evidence.mismatch
    if mismatch.field == ITEM and mismatch.leveret is ABSENT:
        return (mismatch.rabbitmq.get("name"), mismatch.rabbitmq.get("value")) == ("limits", [])
    if mismatch.field == "hashing_algorithm":
        return '"password_hash": ""' in evidence.story and mismatch.leveret is not ABSENT
    is_default_type = mismatch.rabbitmq == "undefined" and mismatch.leveret in ("classic", "quorum")
    return is_default_type or _is_value("description", None, "", evidence)


ALLOWANCES = [
    Allowance("a placeholder in a definitions file", _is_plain_form),
    Allowance("fields that describe Erlang", _is_about_erlang),
    Allowance("an empty object", _is_empty_object),
    Allowance("a reason that is an Erlang term", _is_reason_as_text),
    Allowance("the product's name and version", _is_product),
    Allowance("new passwords", _is_argon2),
    Allowance("the consumer timeout", lambda e: _is_value("consumer_timeout", 1_800_000, 0, e)),
    Allowance("the delivery limit", lambda e: _is_value("delivery_limit", 20, "unlimited", e)),
]
