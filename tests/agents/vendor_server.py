"""A scripted model server on loopback, which any of the agent CLIs can use.

The index of the current step is the number of tool results in the conversation, so one script drives every agent:

    {"write": "path", "content": "..."}     a call to the agent's tool for writing a file
    {"shell": "git status"}                 a call to its shell tool
    {"mcp": "add_idea", "args": {...}}      a call to a workspace tool
    {"text": "..."} or {"answer": {...}}    the final reply
    {"fault": "429", "retry_after": 5}      401, 429, 500, quota, limit, cut or hang; "times" limits the repetitions

After a step with "then": "refuse", the server refuses connections. A step's "headers" are sent with its reply, and its
"thought_tokens" are added to the usage of a Gemini reply.
"""

import json
import sys
import threading
import time
from collections import Counter
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from vendor_apis import INPUT_TOKENS, AnthropicApi, GeminiApi, OpenAIApi, ToolCall

APPROVAL_STEP = {"answer": {"verdict": "approve", "score": 0.9}}
# Placeholders in the answer format at the end of a brief, which identify the kind of dispatch.
REVIEW_MARKER, PLAN_MARKER = "<approve or reject>", "<the goal>"


@dataclass
class ModelRequest:
    tool_names: list[str]
    headers: str
    body: str


class VendorServer(ThreadingHTTPServer):
    def __init__(self, work_script=(), review_script=(APPROVAL_STEP,), plan_script=()):
        super().__init__(("127.0.0.1", 0), _RequestHandler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.requests = []
        self.first_fault_time = None
        self.is_refusing = False
        self._scripts_by_marker = {REVIEW_MARKER: review_script, PLAN_MARKER: plan_script, "": work_script}
        self._request_counts = Counter()
        threading.Thread(target=self.serve_forever, args=[0.05], daemon=True).start()

    def advance_script(self, request_text, step_index):
        """Return the step at `step_index` of the script for `request_text`, and apply its effect on the server."""
        marker = next(marker for marker in self._scripts_by_marker if marker in request_text)
        script = self._scripts_by_marker[marker]
        step = dict(script[step_index]) if step_index < len(script) else {"text": "Done."}
        self._request_counts[marker, step_index] += 1
        if self._request_counts[marker, step_index] > step.get("times", float("inf")):
            del step["fault"]
        if step.keys() & {"fault", "then"}:
            self.first_fault_time = self.first_fault_time or time.time()
        if "then" in step:
            self.is_refusing = True
            self.shutdown()
            self.socket.close()
        return step

    def handle_error(self, request, client_address):
        if not isinstance(sys.exception(), ConnectionError):
            super().handle_error(request, client_address)


class _RequestHandler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def log_message(self, *args):
        pass

    def do_GET(self):
        self.send_json(404, {"error": {"message": "not scripted"}})

    do_HEAD = do_CONNECT = do_GET

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["content-length"])) or "{}")
        path = self.path.split("?")[0]
        if self.server.is_refusing:
            self.close_connection = True
        elif path.endswith(("count_tokens", ":countTokens")):
            self.send_json(200, {"input_tokens": INPUT_TOKENS, "totalTokens": INPUT_TOKENS})
        elif path.endswith("/oauth/token"):
            self.send_json(200, {"access_token": "dummy-access-renewed", "refresh_token": "dummy-refresh-renewed"})
        elif path.endswith("/messages"):
            self.send_scripted_reply(AnthropicApi(), body, body.get("stream"))
        elif path.endswith("/responses"):
            self.send_scripted_reply(OpenAIApi(), body, body.get("stream"))
        elif path.lower().endswith("generatecontent"):
            self.send_scripted_reply(GeminiApi(), body, ":stream" in path)
        else:
            self.do_GET()

    def send_scripted_reply(self, api, body, is_streaming):
        if tool_names := api.list_tool_names(body):
            request = ModelRequest(tool_names, str(self.headers), json.dumps(body))
            self.server.requests.append(request)
            step = self.server.advance_script(request.body, api.count_tool_results(body))
        else:  # a request without tools asks for a title or a routing decision
            step = {"text": api.build_auxiliary_reply(body)}
        fault = step.get("fault")
        if fault and fault not in ("hang", "cut"):
            status, headers, error = api.build_error(fault, step.get("retry_after", 2))
            retry_headers = {"retry-after": step["retry_after"]} if "retry_after" in step else {}
            self.send_json(status, error, headers | retry_headers)
            return
        if step.keys() & {"write", "shell", "mcp"}:
            reply = api.build_tool_call(step, body)
        elif "answer" not in step:
            reply = step.get("text", "")
        elif "StructuredOutput" in tool_names:
            reply = ToolCall("StructuredOutput", step["answer"])
        else:
            reply = json.dumps(step["answer"])
        if fault:
            self.send_events(api.build_events(reply, body)[:1])
            if fault == "hang":
                self.rfile.read(1)  # blocks until the agent closes the connection
        elif is_streaming:
            events = api.build_events(reply, body)
            if thought_tokens := step.get("thought_tokens"):
                events[-1]["usageMetadata"]["thoughtsTokenCount"] = thought_tokens
                events[-1]["usageMetadata"]["totalTokenCount"] += thought_tokens
            self.send_events(events, step.get("headers"))
        else:
            self.send_json(200, api.build_response(reply, body))

    def send_events(self, events, headers=None):
        self.send_response(200)
        for name, value in (headers or {}).items():
            self.send_header(name, value)
        self.send_header("content-type", "text/event-stream")
        self.send_header("connection", "close")
        self.end_headers()
        for event in events:
            event_line = f"event: {event['type']}\n" if "type" in event else ""
            self.wfile.write(f"{event_line}data: {json.dumps(event)}\n\n".encode())

    def send_json(self, status, payload, headers=None):
        data = json.dumps(payload).encode()
        self.send_response(status)
        for name, value in {"content-type": "application/json", "content-length": len(data), **(headers or {})}.items():
            self.send_header(name, str(value))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(data)
