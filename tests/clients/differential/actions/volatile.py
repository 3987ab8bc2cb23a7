"""The fields of the HTTP API whose values no two brokers share. Their types are still compared."""

from ..matching import TABLES, Path

FIELDS = {
    # Prose.
    *("reason", "explanation", "message"),
    # Times, and what follows from timing.
    *("connected_at", "idle_since", "head_message_timestamp", "last_queue_event"),
    *("consumer_capacity", "consumer_utilisation"),
    # The broker's own name, and its sockets.
    *("original_cluster_name", "port", "peer_port"),
    *("recv_cnt", "recv_oct", "send_cnt", "send_oct", "send_pend"),
    # What it keeps in memory.
    *("memory", "messages_ram", "messages_ready_ram", "messages_unacknowledged_ram"),
    *("message_bytes_ram", "messages_paged_out", "message_bytes_paged_out"),
    # Salted anew each time. Logins show whether a hash is right.
    *("password_hash", "ok"),
    # It counts the items of other scripts.
    "total_count",
}


def is_volatile(path: Path) -> bool:
    if TABLES.intersection(path):
        return False
    return any(key in FIELDS or _is_rate(key) for key in path)


def _is_rate(key: str) -> bool:
    objects = ("consumer_details", "channel_details", "connection_details", "owner_pid_details")
    return key.endswith("_details") and key not in objects
