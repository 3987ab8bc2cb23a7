"""A way to a broker on which connections go silent at a set point."""

import contextlib
import itertools
import select
import socket
import socketserver
import threading
from typing import NamedTuple

from support.broker import HOST


class Relay(NamedTuple):
    address: str
    # Set it to end the silence.
    resumed: threading.Event


@contextlib.contextmanager
def stalling_relay(port, budget, spared=0):
    """Holds back what the broker sends after `budget` bytes, except to the first `spared` there."""
    resumed, arrivals = threading.Event(), itertools.count()

    class Handler(socketserver.BaseRequestHandler):
        def handle(self):
            client, left, stalls = self.request, budget, None
            with socket.create_connection((HOST, port)) as broker, contextlib.suppress(OSError):
                while True:
                    if left <= 0 and stalls is None:
                        stalls = next(arrivals) >= spared
                    is_silent = stalls and not resumed.is_set()
                    heard = [client] if is_silent else [client, broker]
                    for ready in select.select(heard, [], [], 0.01)[0]:
                        if not (data := ready.recv(16384)):
                            return
                        (broker if ready is client else client).sendall(data)
                        left -= len(data) if ready is broker else 0

    with socketserver.ThreadingTCPServer((HOST, 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            yield Relay(f"{HOST}:{server.server_address[1]}", resumed)
        finally:
            server.shutdown()
