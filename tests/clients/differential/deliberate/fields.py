"""Fields of the HTTP API that Leveret leaves out, or fills in another way."""

from ..matching import ABSENT, ITEM
from .evidence import Allowance, Evidence

ERLANG_FIELDS = {
    *("garbage_collection", "reductions", "erlang_version", "erlang_full_version", "net_ticktime"),
    *("gc_num", "gc_bytes_reclaimed", "context_switches", "proc_used", "metrics_gc_queue_length"),
    *("mnesia_ram_tx_count", "mnesia_disk_tx_count", "ra_open_file_metrics"),
    *("pending_raft_commands", "socket_opts", "cowboy_opts", "callbacks"),
    *("crypto_lib_version", "ssl_opts", "recv_cnt", "send_cnt", "send_pend", "cached_segments"),
    *("storage_version", "open_files"),
}
UNCOUNTED_FIELDS = {
    *("messages_ram", "messages_ready_ram", "messages_unacknowledged_ram", "message_bytes_ram"),
    *("messages_paged_out", "message_bytes_paged_out", "message_bytes_dlx", "publishers"),
    *("messages_persistent", "message_bytes_persistent", "disk_reads", "disk_writes"),
}


def _is_about_erlang(evidence: Evidence) -> bool:
    keys = {key.removesuffix("_details") for key in evidence.mismatch.path}
    is_node_memory = evidence.request.path.endswith(("?memory=true", "?binary=true"))
    return bool(keys & ERLANG_FIELDS) or (is_node_memory and bool(keys & {"memory", "binary"}))


def _is_uncounted(evidence: Evidence) -> bool:
    mismatch = evidence.mismatch
    return (
        mismatch.leveret is ABSENT and mismatch.field.removesuffix("_details") in UNCOUNTED_FIELDS
    )


def _is_idle_time(evidence: Evidence) -> bool:
    """RabbitMQ has this field only while an Erlang process hibernates."""
    return evidence.mismatch.field == "idle_since" and evidence.mismatch.leveret is ABSENT


def _is_declarer(evidence: Evidence) -> bool:
    is_missing = evidence.mismatch.leveret is ABSENT
    is_exchange = evidence.request.path.startswith("/exchanges")
    return is_exchange and is_missing and evidence.mismatch.field == "user_who_performed_action"


def _is_other_history(evidence: Evidence) -> bool:
    """On RabbitMQ's vhosts, asking for one kind of history gives every kind."""
    path, mismatch = evidence.request.path, evidence.mismatch
    if not (path.startswith("/vhosts") and mismatch.field in ("samples", "avg", "avg_rate")):
        return False
    if "message_stats" in mismatch.path:
        return "msg_rates_age" not in path
    return ("data_rates_age" if "_oct" in mismatch.path[-2] else "lengths_age") not in path


def _is_blank(evidence: Evidence) -> bool:
    """RabbitMQ has a value that says nothing, and Leveret has null or no field."""
    mismatch = evidence.mismatch
    if mismatch.field.startswith(("ssl_", "peer_cert_")):
        return mismatch.rabbitmq == "" and mismatch.leveret is None
    if mismatch.path[-2:] == ("metadata", "protected_from_deletion"):
        return mismatch.rabbitmq is False and mismatch.leveret is ABSENT
    return _is_value("headers", {}, ABSENT, evidence)


def _is_not_found(evidence: Evidence) -> bool:
    mismatch = evidence.mismatch
    is_error = evidence.request.method == "DELETE" and mismatch.field == "error"
    return is_error and {mismatch.rabbitmq, mismatch.leveret} == {"Object Not Found", "not_found"}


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


def _is_slip(evidence: Evidence) -> bool:
    """What RabbitMQ reports here contradicts its other answers."""
    mismatch, path = evidence.mismatch, evidence.request.path
    if "enable_queue_totals" in path:
        is_blank = mismatch.field in ("online", "exclusive", "totals", "type_specific")
        if is_blank and mismatch.rabbitmq is None:
            return True
    if path.startswith("/vhosts") and "_age=" in path:
        # These leave out streams.
        return mismatch.field in ("messages", "messages_ready", "messages_unacknowledged")
    # The scene has no queue with a single active consumer.
    return _is_value("single_active_consumer_tag", "quorum", None, evidence)


ALLOWANCES = [
    Allowance("slips in RabbitMQ's statistics", _is_slip),
    Allowance("a placeholder in a definitions file", _is_plain_form),
    Allowance("fields that describe Erlang", _is_about_erlang),
    Allowance("figures that Leveret does not count", _is_uncounted),
    Allowance("idle_since", _is_idle_time),
    Allowance("who declared an exchange", _is_declarer),
    Allowance("history that was not asked for", _is_other_history),
    Allowance("fields that say nothing", _is_blank),
    Allowance("the error of a DELETE that finds nothing", _is_not_found),
    Allowance("an empty object", _is_empty_object),
    Allowance("a reason that is an Erlang term", _is_reason_as_text),
    Allowance("the product's name and version", _is_product),
    Allowance("new passwords", _is_argon2),
    Allowance("the consumer timeout", lambda e: _is_value("consumer_timeout", 1_800_000, 0, e)),
    Allowance("the delivery limit", lambda e: _is_value("delivery_limit", 20, "unlimited", e)),
]
