"""An OpenAI-compatible server on loopback. ``answer`` maps a prompt to a status and a message or an error."""

import contextlib
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


@contextlib.contextmanager
def serve(answer, requests=None):
    """Yields the base URL, and the list of (prompt, authorisation) received. Whole requests go in ``requests``."""
    received, requests = [], [] if requests is None else requests

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            prompt = request["messages"][-1]["content"]
            received.append((prompt, self.headers["Authorization"]))
            requests.append({"path": self.path, "headers": dict(self.headers), **request})
            status, content = answer(prompt)
            choice = {
                "index": 0,
                "finish_reason": content.get("finish_reason", "stop"),
                "logprobs": content.get("logprobs") if request.get("logprobs") else None,
                "message": {"role": "assistant", **content},
            }
            reply = {
                "id": "1",
                "object": "chat.completion",
                "created": 0,
                "model": request["model"],
                "choices": [choice],
            }
            body = json.dumps(reply if status == 200 else {"error": content}).encode()
            with contextlib.suppress(ConnectionError):
                self.send_response(status)
                for header in (
                    ("Content-Type", "application/json"),
                    ("Content-Length", len(body)),
                    ("retry-after-ms", 5),
                ):
                    self.send_header(*header)
                self.end_headers()
                self.wfile.write(body)

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/v1", received
        server.shutdown()


def echo(prompt):
    return 200, {"content": prompt.upper()}
