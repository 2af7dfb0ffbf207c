"""A server on 127.0.0.1 with OpenAI's chat API, which replies as a test tells it to."""

import json
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


def completion(content, tokens=None, **message):
    """``tokens`` has the log-probabilities of each token's rivals, with the chosen one first."""
    choice = {"message": {"role": "assistant", "content": content, **message}}
    if tokens:
        tops = [[{"token": t, "logprob": p} for t, p in rivals.items()] for rivals in tokens]
        choice["logprobs"] = {"content": [top[0] | {"top_logprobs": top} for top in tops]}
    return 200, {"choices": [choice]}


def refusal(status, message):
    return status, {"error": {"message": message}}


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        example = request["messages"][-1]["content"].removeprefix("<example>\n")
        request["example"] = example.removesuffix("\n</example>")
        request["key"] = self.headers["Authorization"]
        self.server.requests.append(request)
        reply = self.server.reply(request)
        status, body = completion(reply) if isinstance(reply, str) else reply
        with suppress(OSError):  # the client may have given up
            self.send_response(status)
            self.send_header("Content-Type", "application/json")
            self.send_header("Retry-After-Ms", "1")
            self.end_headers()
            self.wfile.write(body if isinstance(body, bytes) else json.dumps(body).encode())

    def log_message(self, *_):
        pass


@contextmanager
def serving(reply):
    """``reply`` takes a request, and gives a text, or a status and a body."""
    with ThreadingHTTPServer(("127.0.0.1", 0), _Handler, bind_and_activate=False) as server:
        server.request_queue_size = 64
        server.server_bind()
        server.server_activate()
        server.reply, server.requests = reply, []
        server.url = f"http://127.0.0.1:{server.server_port}/v1"
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            yield server
        finally:
            server.shutdown()
