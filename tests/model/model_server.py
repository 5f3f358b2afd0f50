"""A scripted model server on loopback, which implements OpenAI's chat API and Anthropic's."""

import json
import threading
import uuid
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

OPENAI_USAGE = {
    "prompt_tokens": 1000,
    "completion_tokens": 50,
    "prompt_tokens_details": {"cached_tokens": 200},
    "total_tokens": 1050,
}


@dataclass
class Reply:
    text: str = ""
    tool_calls: list = field(default_factory=list)
    """Pairs of a tool name and its arguments. Arguments that are a string are sent unchanged."""
    finish_reason: str = "stop"
    """An API finish reason, "disconnect" to close the stream early, or "hang" to keep it open without data."""
    thinking_signature: str = ""
    """With Anthropic's API, the signature of a thinking block that starts the reply."""

    @property
    def is_complete(self):
        return self.finish_reason not in ("disconnect", "hang")


@dataclass
class ErrorResponse:
    status: int
    body: dict | str
    """The JSON body, or only its error message."""
    headers: dict = field(default_factory=dict)


def make_tool_call(name, **arguments):
    return Reply(tool_calls=[(name, arguments)])


class ModelServer(ThreadingHTTPServer):
    """A server that answers each request with the next entry of `script`, and then repeats the last entry.

    An entry is a `Reply`, an `ErrorResponse`, a reply's text, or a function of the request that returns one of those.
    """

    def __init__(self, *script):
        super().__init__(("127.0.0.1", 0), _RequestHandler)
        self.script = script
        self.requests = []
        self.auth_headers = []
        self.shutdown_event = threading.Event()
        self.url = f"http://127.0.0.1:{self.server_port}"
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def __exit__(self, *_):
        self.shutdown_event.set()
        self.shutdown()
        self.server_close()

    @property
    def tool_results(self):
        """The content of each tool message in the latest request."""
        return [message["content"] for message in self.requests[-1]["messages"] if message["role"] == "tool"]


class _RequestHandler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def do_POST(self):
        server = self.server
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        server.requests.append(request)
        server.auth_headers.append(self.headers["Authorization"] or self.headers["x-api-key"])
        entry = server.script[min(len(server.requests), len(server.script)) - 1]
        if callable(entry):
            entry = entry(request)
        if isinstance(entry, ErrorResponse):
            body = {"error": {"message": entry.body}} if isinstance(entry.body, str) else entry.body
            self._send_headers(entry.status, {"Content-Type": "application/json"} | entry.headers)
            self.wfile.write(json.dumps(body).encode())
            return
        reply = Reply(entry) if isinstance(entry, str) else entry
        self._send_headers(200, {"Content-Type": "text/event-stream"})
        is_anthropic = self.path.endswith("/messages")
        events = _iter_anthropic_events(reply) if is_anthropic else _iter_openai_events(reply, len(server.requests))
        for event in events:
            self.wfile.write(f"data: {event if isinstance(event, str) else json.dumps(event)}\n\n".encode())
        if reply.finish_reason == "hang":
            server.shutdown_event.wait()

    def _send_headers(self, status, headers):
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()


def _iter_openai_events(reply, request_number):
    metadata = {"id": f"reply-{request_number}", "object": "chat.completion.chunk", "created": 1, "model": "scripted"}

    def build_chunk(delta, finish_reason=None):
        return metadata | {"choices": [{"index": 0, "delta": delta, "finish_reason": finish_reason}]}

    yield build_chunk({"role": "assistant"})
    for offset in range(0, len(reply.text), 40):
        yield build_chunk({"content": reply.text[offset : offset + 40]})
    for index, (name, arguments) in enumerate(reply.tool_calls):
        arguments_json = arguments if isinstance(arguments, str) else json.dumps(arguments)
        tool_call = {"index": index, "id": f"call-{request_number}-{index}", "type": "function"}
        yield build_chunk({"tool_calls": [tool_call | {"function": {"name": name, "arguments": arguments_json[:5]}}]})
        yield build_chunk({"tool_calls": [{"index": index, "function": {"arguments": arguments_json[5:]}}]})
    if reply.is_complete:
        stops_for_tools = reply.tool_calls and reply.finish_reason == "stop"
        yield build_chunk({}, "tool_calls" if stops_for_tools else reply.finish_reason)
        yield metadata | {"choices": [], "usage": OPENAI_USAGE}
        yield "[DONE]"


def _iter_anthropic_events(reply):
    usage = {"input_tokens": 500, "cache_read_input_tokens": 200, "cache_creation_input_tokens": 300}
    message = {"id": "msg", "role": "assistant", "model": "claude-sonnet-4-5", "content": []}
    yield {"type": "message_start", "message": message | {"usage": usage | {"output_tokens": 1}}}
    blocks = []
    if reply.thinking_signature:
        thinking_deltas = [
            {"type": "thinking_delta", "thinking": "Let me think."},
            {"type": "signature_delta", "signature": reply.thinking_signature},
        ]
        blocks.append(({"type": "thinking", "thinking": ""}, thinking_deltas))
    if reply.text or not reply.tool_calls:
        blocks.append(({"type": "text", "text": ""}, [{"type": "text_delta", "text": reply.text}]))
    for name, arguments in reply.tool_calls:
        block = {"type": "tool_use", "id": f"toolu_{uuid.uuid4().hex}", "name": name, "input": {}}
        blocks.append((block, [{"type": "input_json_delta", "partial_json": json.dumps(arguments)}]))
    for index, (block, deltas) in enumerate(blocks):
        yield {"type": "content_block_start", "index": index, "content_block": block}
        yield from ({"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas)
        if reply.is_complete:
            yield {"type": "content_block_stop", "index": index}
    if reply.is_complete:
        stop_reason = "tool_use" if reply.tool_calls else "end_turn"
        yield {"type": "message_delta", "delta": {"stop_reason": stop_reason}, "usage": {"output_tokens": 50}}
        yield {"type": "message_stop"}
