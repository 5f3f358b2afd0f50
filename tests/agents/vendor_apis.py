"""The subset of the Anthropic, OpenAI Responses and Gemini wire formats that the scripted server needs.

Every reply reports 1000 input tokens, 200 of them cached, and 50 output tokens. The errors imitate the vendors'.
"""

import json
import time
import uuid
from dataclasses import dataclass

INPUT_TOKENS, CACHED_TOKENS, OUTPUT_TOKENS = 1000, 200, 50


@dataclass
class ToolCall:
    name: str
    arguments: dict | str  # a string is the input of a free-form tool
    namespace: str | None = None


def generate_id(prefix):
    return f"{prefix}_{uuid.uuid4().hex[:20]}"


def resolve_mcp_tool_name(step, tool_names):
    """Return the name in `tool_names` of the step's MCP tool, or its conventional name if the CLI defers MCP tools."""
    deferred_name = f"mcp__{step.get('server', 'cockpit')}__{step['mcp']}"
    return next((name for name in tool_names if name.endswith(step["mcp"])), deferred_name)


class AnthropicApi:
    def list_tool_names(self, body):
        return [tool["name"] for tool in body.get("tools", [])]

    def count_tool_results(self, body):
        block_lists = [message["content"] for message in body["messages"] if isinstance(message["content"], list)]
        return sum(block["type"] == "tool_result" for blocks in block_lists for block in blocks)

    def build_tool_call(self, step, body):
        tool_names = self.list_tool_names(body)
        if "write" in step:
            if "write" in tool_names:  # OpenCode
                return ToolCall("write", {"filePath": step["write"], "content": step["content"]})
            return ToolCall("Write", {"file_path": step["write"], "content": step["content"]})
        if "shell" in step:
            return ToolCall(
                "bash" if "bash" in tool_names else "Bash", {"command": step["shell"], "description": "Run"}
            )
        return ToolCall(resolve_mcp_tool_name(step, tool_names), step["args"])

    def build_auxiliary_reply(self, body):
        return '{"title": "Mock title"}'

    def build_response(self, reply, body):
        if isinstance(reply, ToolCall):
            block = {"type": "tool_use", "id": generate_id("toolu"), "name": reply.name, "input": reply.arguments}
        else:
            block = {"type": "text", "text": reply}
        return {
            "id": generate_id("msg"),
            "type": "message",
            "role": "assistant",
            "model": body["model"],
            "content": [block],
            "stop_reason": "tool_use" if isinstance(reply, ToolCall) else "end_turn",
            "stop_sequence": None,
            "usage": {
                "input_tokens": INPUT_TOKENS - CACHED_TOKENS,
                "cache_read_input_tokens": CACHED_TOKENS,
                "cache_creation_input_tokens": 0,
                "output_tokens": OUTPUT_TOKENS,
            },
        }

    def build_events(self, reply, body):
        message = self.build_response(reply, body)
        block = message["content"][0]
        if isinstance(reply, ToolCall):
            initial_block, delta = (
                {**block, "input": {}},
                {"type": "input_json_delta", "partial_json": json.dumps(reply.arguments)},
            )
        else:
            initial_block, delta = {**block, "text": ""}, {"type": "text_delta", "text": reply}
        initial_message = {
            **message,
            "content": [],
            "stop_reason": None,
            "usage": {**message["usage"], "output_tokens": 1},
        }
        return [
            {"type": "message_start", "message": initial_message},
            {"type": "content_block_start", "index": 0, "content_block": initial_block},
            {"type": "content_block_delta", "index": 0, "delta": delta},
            {"type": "content_block_stop", "index": 0},
            {
                "type": "message_delta",
                "delta": {"stop_reason": message["stop_reason"], "stop_sequence": None},
                "usage": {"output_tokens": OUTPUT_TOKENS},
            },
            {"type": "message_stop"},
        ]

    def build_error(self, fault, retry_seconds):
        status, error_type, message = {
            "401": (401, "authentication_error", "invalid x-api-key"),
            "429": (429, "rate_limit_error", "This request would exceed your rate limit."),
            "500": (500, "api_error", "Internal server error"),
            "503": (503, "api_error", "Service unavailable"),
            "529": (529, "overloaded_error", "Overloaded"),
            "quota": (400, "invalid_request_error", "Your credit balance is too low to access the Anthropic API."),
            "limit": (429, "rate_limit_error", "This request would exceed your account's rate limit."),
            "model not found": (404, "not_found_error", "model: claude-haiku-5-5"),
            "model not in plan": (403, "permission_error", "Your organization does not have access to this model."),
        }[fault]
        headers = {}
        if fault == "limit":
            headers = {
                "anthropic-ratelimit-unified-status": "rejected",
                "anthropic-ratelimit-unified-representative-claim": "five_hour",
                "anthropic-ratelimit-unified-reset": str(int(time.time()) + 3600),
            }
        return status, headers, {"type": "error", "error": {"type": error_type, "message": message}}


class OpenAIApi:
    def get_tool_namespaces(self, body):
        """Return the namespace, or None, of each tool name in the `tools` and in the `input` of `body`."""
        input_tools = [tool for item in body["input"] for tool in item.get("tools", [])]
        namespaces = {}
        for tool in (body.get("tools") or []) + input_tools:
            if tool["type"] == "namespace":
                namespaces |= {member["name"]: tool["name"] for member in tool["tools"]}
            else:
                namespaces[tool.get("name", tool["type"])] = None
        return namespaces

    def list_tool_names(self, body):
        return list(self.get_tool_namespaces(body))

    def count_tool_results(self, body):
        return sum(item.get("type") in ("function_call_output", "custom_tool_call_output") for item in body["input"])

    def build_tool_call(self, step, body):
        namespaces = self.get_tool_namespaces(body)
        if "write" in step:
            lines = "".join(f"+{line}\n" for line in step["content"].splitlines())
            name, arguments = "apply_patch", f"*** Begin Patch\n*** Add File: {step['write']}\n{lines}*** End Patch\n"
            if not namespaces.keys() & {"apply_patch", "exec"}:  # a model that Codex does not know uses the shell
                name, arguments = "exec_command", {"cmd": f"apply_patch <<'EOF'\n{arguments}EOF"}
        elif "shell" in step:
            name, arguments = "exec_command", {"cmd": step["shell"]}
        else:
            name, arguments = resolve_mcp_tool_name(step, namespaces), step["args"]
        if name not in namespaces and "exec" in namespaces:  # "code mode": tools are called from JavaScript
            name, arguments = "exec", f"text(await tools.{name}({json.dumps(arguments)}))"
        if name not in namespaces and "mcp" in step:  # deferred behind tool_search
            return ToolCall(step["mcp"], arguments, name.rsplit("__", 1)[0])
        return ToolCall(name, arguments, namespaces.get(name))

    def build_auxiliary_reply(self, body):
        return '{"title": "Mock title"}'

    def build_response(self, reply, body):
        if isinstance(reply, str):
            item = {
                "type": "message",
                "role": "assistant",
                "content": [{"type": "output_text", "text": reply, "annotations": []}],
            }
        else:
            item = {"name": reply.name, "call_id": generate_id("call")}
            if isinstance(reply.arguments, str):
                item |= {"type": "custom_tool_call", "input": reply.arguments}
            else:
                item |= {"type": "function_call", "arguments": json.dumps(reply.arguments)}
            if reply.namespace:
                item["namespace"] = reply.namespace
        return {
            "id": generate_id("resp"),
            "object": "response",
            "status": "completed",
            "model": body["model"],
            "output": [{"id": generate_id("item"), "status": "completed", **item}],
            "usage": {
                "input_tokens": INPUT_TOKENS,
                "input_tokens_details": {"cached_tokens": CACHED_TOKENS},
                "output_tokens": OUTPUT_TOKENS,
                "output_tokens_details": {"reasoning_tokens": 0},
                "total_tokens": INPUT_TOKENS + OUTPUT_TOKENS,
            },
        }

    def build_events(self, reply, body):
        response = self.build_response(reply, body)
        item = response["output"][0]
        events = [{"type": "response.created", "response": {"id": response["id"], "status": "in_progress"}}]
        if isinstance(reply, str):
            events += [
                {"type": "response.output_item.added", "output_index": 0, "item": {**item, "content": []}},
                {
                    "type": "response.output_text.delta",
                    "item_id": item["id"],
                    "output_index": 0,
                    "content_index": 0,
                    "delta": reply,
                },
            ]
        return [
            *events,
            {"type": "response.output_item.done", "output_index": 0, "item": item},
            {"type": "response.completed", "response": response},
        ]

    def build_error(self, fault, retry_seconds):
        status, code, message = {
            "401": (401, "invalid_api_key", "Incorrect API key provided."),
            "429": (429, "rate_limit_exceeded", f"Rate limit reached. Please try again in {retry_seconds}s."),
            "500": (500, "server_error", "The server had an error."),
            "503": (503, "server_is_overloaded", "The server is overloaded."),
            "529": (529, "server_error", "Overloaded"),
            "quota": (429, "insufficient_quota", "You exceeded your current quota."),
            "limit": (429, "usage_limit_reached", "The usage limit has been reached"),
            "model not found": (404, "model_not_found", "The model `m` does not exist or you do not have access."),
            "model not in plan": (400, None, "The 'm' model is not supported when using Codex with a ChatGPT account."),
        }[fault]
        error = {"type": code, "code": code, "message": message}
        if fault == "limit":
            error |= {"plan_type": "plus", "resets_at": int(time.time()) + 3600}
        return status, {}, {"error": error}


class GeminiApi:
    def list_tool_names(self, body):
        return [function["name"] for tool in body.get("tools", []) for function in tool.get("functionDeclarations", [])]

    def count_tool_results(self, body):
        return sum("functionResponse" in part for content in body["contents"] for part in content.get("parts", []))

    def build_tool_call(self, step, body):
        if "write" in step:
            return ToolCall("write_file", {"file_path": step["write"], "content": step["content"]})
        if "shell" in step:
            return ToolCall("run_shell_command", {"command": step["shell"]})
        return ToolCall(resolve_mcp_tool_name(step, self.list_tool_names(body)), step["args"])

    def build_auxiliary_reply(self, body):
        """Return text, or JSON that satisfies the schema in `body`, which routing and classifier requests send."""
        config = body.get("generationConfig", {})
        schema = config.get("responseJsonSchema") or config.get("responseSchema")
        if not schema:
            return "Mock summary"
        default_values = {"string": "mock", "integer": 1, "number": 0, "boolean": False, "array": [], "object": {}}
        return json.dumps(
            {
                key: field["enum"][0] if "enum" in field else default_values[field["type"].lower()]
                for key, field in schema["properties"].items()
            }
        )

    def build_response(self, reply, body):
        part = (
            {"functionCall": {"name": reply.name, "args": reply.arguments}}
            if isinstance(reply, ToolCall)
            else {"text": reply}
        )
        return {
            "candidates": [{"content": {"role": "model", "parts": [part]}, "finishReason": "STOP", "index": 0}],
            "usageMetadata": {
                "promptTokenCount": INPUT_TOKENS,
                "cachedContentTokenCount": CACHED_TOKENS,
                "candidatesTokenCount": OUTPUT_TOKENS,
                "totalTokenCount": INPUT_TOKENS + OUTPUT_TOKENS,
            },
            "responseId": generate_id("resp"),
        }

    def build_events(self, reply, body):
        initial_event = {"candidates": [{"content": {"role": "model", "parts": [{"text": ""}]}, "index": 0}]}
        return [initial_event, self.build_response(reply, body)]

    def build_error(self, fault, retry_seconds):
        type_prefix = "type.googleapis.com/google.rpc."
        daily_quota_details = [
            {
                "@type": type_prefix + "QuotaFailure",
                "violations": [{"quotaId": "GenerateRequestsPerDayPerProjectPerModel"}],
            }
        ]
        status, status_name, message, details = {
            "401": (401, "UNAUTHENTICATED", "API key not valid.", []),
            "429": (
                429,
                "RESOURCE_EXHAUSTED",
                "Resource has been exhausted.",
                [{"@type": type_prefix + "RetryInfo", "retryDelay": f"{retry_seconds}s"}],
            ),
            "500": (500, "INTERNAL", "An internal error has occurred.", []),
            "503": (503, "UNAVAILABLE", "The model is overloaded.", []),
            "529": (529, "UNAVAILABLE", "The model is overloaded.", []),
            "quota": (429, "RESOURCE_EXHAUSTED", "You exceeded your current quota.", daily_quota_details),
            "limit": (429, "RESOURCE_EXHAUSTED", "You exceeded your current quota.", daily_quota_details),
            "model not found": (404, "NOT_FOUND", "models/m is not found for API version v1beta.", []),
            "model not in plan": (429, "RESOURCE_EXHAUSTED", "Quota exceeded, limit: 0", daily_quota_details),
        }[fault]
        return status, {}, {"error": {"code": status, "message": message, "status": status_name, "details": details}}
