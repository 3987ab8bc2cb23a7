"""A way to a broker on which every connection goes silent at a set point."""

import contextlib
import select
import socket
import socketserver
import threading

from harness import HOST


@contextlib.contextmanager
def stalling_relay(port, budget):
    """Gives an address that passes on the first `budget` bytes that the broker sends to each."""

    class Relay(socketserver.BaseRequestHandler):
        def handle(self):
            client, left = self.request, budget
            with socket.create_connection((HOST, port)) as broker, contextlib.suppress(OSError):
                while True:
                    ready = select.select([client, broker], [], [])[0][0]
                    if not (data := ready.recv(65536)):
                        return
                    if ready is client:
                        broker.sendall(data)
                    else:
                        client.sendall(data[:left])
                        left = max(0, left - len(data))

    with socketserver.ThreadingTCPServer((HOST, 0), Relay) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            yield f"{HOST}:{server.server_address[1]}"
        finally:
            server.shutdown()
