"""A scripted model on loopback, for the Anthropic, Responses, Chat Completions and Gemini APIs.

Usage: model.py RUN_DIR. Each request of an agent's main loop is logged to RUN_DIR/requests.jsonl, and its size
to RUN_DIR/sizes.jsonl. The path and the headers of every request go to RUN_DIR/headers.jsonl.

It obeys ccmail's own pointers to the next command, "Run: ccmail name NAME", and two directives in whatever it has just
been shown:
  @@reply WORD   answer with WORD, using the reply line of that message's header
  @@run NAME     play the steps in RUN_DIR/scripts/NAME.json, one per request
Once it has been shown @@page, it also runs the next command that ends a page of ccread.
A step is {"text"}, {"shell", "background"?, "input"?}, {"tool", "input"} or {"status"}.
A step with "full" reports a full context. One with "stall" makes RUN_DIR/stalled, and is sent once that file is gone.
Anything else is answered with "ok".
"""

import json
import re
import sys
import threading
import time
import uuid
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

RUN = Path(sys.argv[1])
LOCK = threading.Lock()
SHELLS = {"Bash": "command", "exec_command": "cmd", "run_shell_command": "command", "bash": "command"}
BACKGROUND = {
    "Bash": {"run_in_background": True},
    "run_shell_command": {"is_background": True},
    "bash": {"mode": "async"},
}


# Claude Code and Qwen Code ask on the side whether a goal is met. These words are in their requests.
GOAL_VERDICTS = {
    "'impossible'": {"parts": [], "failing": "", "ok": True, "reason": "met"},
    "Goal Verifier": {"decision": "accept", "reason": "met"},
}


def text_of(value):
    if isinstance(value, list):
        return "\n".join(filter(None, map(text_of, value)))
    if isinstance(value, dict):
        return text_of(
            [value.get(key) for key in ("text", "content", "parts", "output", "functionResponse", "response")]
        )
    return value if isinstance(value, str) else ""


def is_model(item):
    return item.get("role") in ("assistant", "model") or item.get("type", "").endswith("_call")


def is_call(item):
    parts = item.get("parts") or item.get("content") or []
    in_parts = any(isinstance(p, dict) and (p.get("type") == "tool_use" or "functionCall" in p) for p in parts)
    return in_parts or bool(item.get("tool_calls")) or item.get("type", "").endswith("_call")


def tools_of(body):
    groups = [
        t.get("functionDeclarations") or t.get("tools") or [t.get("function", t)] for t in body.get("tools") or []
    ]
    return {
        f.get("name"): f.get("parameters") or f.get("parametersJsonSchema") or {} for group in groups for f in group
    }


def size_of(body, items):
    """The characters of a request's system prompt, tools, texts and Anthropic tool calls."""
    blocks = (block for item in items if isinstance(item.get("content"), list) for block in item["content"])
    calls = [block["input"] for block in blocks if block.get("type") == "tool_use"]
    return len(text_of([body.get("system"), items])) + len(json.dumps([body.get("tools"), calls], ensure_ascii=False))


def next_step(items):
    start = max((at + 1 for at, item in enumerate(items) if is_model(item)), default=0)
    fresh = text_of(items[start:])
    if found := re.search(
        r"\[reply with: (ccsend \S+ --re \w+) '\.\.\.'\](?:(?!\[end of).)*@@reply (\w+)", fresh, re.DOTALL
    ):
        return {"shell": f"{found[1]} '{found[2]}'"}
    pointer = r"(?:Run|[Nn]ext|Read them with|before you act): (ccmail (?:inbox|show)[\w -]*)\]"
    if (found := re.search(pointer, fresh)) and "@@skim" not in fresh:
        return {"shell": found[1]}
    if (found := re.search(r"^\[\d+ more\. Next: (ccread .*)\]$", fresh, re.MULTILINE)) and "@@page" in text_of(items):
        return {"shell": found[1]}
    if found := re.search(r"^Run: (ccmail name \w+)$", fresh, re.MULTILINE):
        return {"shell": found[1]}
    # Copilot can put a call of its own between this request and the model's turn.
    armed = max((at + 1 for at, item in enumerate(items) if is_model(item) and "ccarm" in json.dumps(item)), default=0)
    if found := re.search(r"Start in the background(.*), then end your turn: ccarm --once\]", text_of(items[armed:])):
        return {"shell": "ccarm --once", "background": True, "input": {"detach": True} if "detach" in found[1] else {}}
    played = 0
    for item in reversed(items):
        if is_model(item):
            if not is_call(item):
                break
            played += 1
        # The result of Codex's goal tool repeats the objective.
        # `ccread --doing` repeats the prompt.
        elif (names := re.findall(r"(?<!asked: please )@@run (\w+)", text_of(item))) and not text_of(item).startswith(
            '{"goal":'
        ):
            steps = json.loads((RUN / "scripts" / f"{names[-1]}.json").read_text())
            return steps[played] if played < len(steps) else {"text": "ok"}
    return {"text": "ok"}


def decide(body):
    items, tools = body.get("messages") or body.get("input") or body.get("contents"), tools_of(body)
    shell = next((name for name in SHELLS if name in tools), None)
    # Qwen Code keeps a summary only if the request for it was larger.
    if "produce the <state_snapshot> XML" in text_of(items[-1]):
        return {"text": "<state_snapshot>ok</state_snapshot>", "full": True}
    if verdict := next((verdict for mark, verdict in GOAL_VERDICTS.items() if not shell and mark in str(body)), None):
        return {"text": json.dumps(verdict)}
    if not shell:
        return {"text": '{"title": "Mock title"}' if "title" in json.dumps(body.get("output_config", {})) else "ok"}
    with LOCK, (RUN / "requests.jsonl").open("a") as log, (RUN / "sizes.jsonl").open("a") as sizes:
        print(json.dumps({"from": str(body.get("metadata")), "size": size_of(body, items)}), file=sizes)
        log.write(
            json.dumps([{"role": i.get("role", "tool"), "text": text_of(i)} for i in items if not is_model(i)]) + "\n"
        )
    step = next_step(items)
    if "shell" in step:
        required = dict.fromkeys(tools[shell].get("required", []), "scripted")
        return {
            "full": step.get("full"),
            "tool": shell,
            "input": {
                **required,
                SHELLS[shell]: step["shell"],
                **(BACKGROUND[shell] if step.get("background") else {}),
                **step.get("input", {}),
            },
        }
    return step


def anthropic(step, body, uid):
    if "tool" in step:
        block = {"type": "tool_use", "id": "toolu_" + uid, "name": step["tool"], "input": {}}
        delta, stop = {"type": "input_json_delta", "partial_json": json.dumps(step["input"])}, "tool_use"
    else:
        block, delta, stop = {"type": "text", "text": ""}, {"type": "text_delta", "text": step["text"]}, "end_turn"
    message = {"id": "msg_" + uid, "type": "message", "role": "assistant", "model": body["model"], "content": []}
    return [
        {"type": "message_start", "message": {**message, "usage": {"input_tokens": 100, "output_tokens": 1}}},
        {"type": "content_block_start", "index": 0, "content_block": block},
        {"type": "content_block_delta", "index": 0, "delta": delta},
        {"type": "content_block_stop", "index": 0},
        {
            "type": "message_delta",
            "delta": {"stop_reason": stop, "stop_sequence": None},
            "usage": {"output_tokens": 10},
        },
        {"type": "message_stop"},
    ]


def responses(step, _body, uid):
    if "tool" in step:
        item = {
            "type": "function_call",
            "call_id": "call_" + uid,
            "name": step["tool"],
            "namespace": step.get("namespace"),
            "arguments": json.dumps(step["input"]),
        }
    else:
        item = {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": step["text"]}]}
    usage = {"input_tokens": 10, "output_tokens": 5, "total_tokens": 15}
    return [
        {"type": "response.created", "response": {"id": uid}},
        {"type": "response.output_item.done", "output_index": 0, "item": {"id": "item_" + uid, **item}},
        {"type": "response.completed", "response": {"id": uid, "usage": usage}},
    ]


def chat(step, body, uid):
    message, why = {"role": "assistant", "content": step.get("text")}, "tool_calls" if "tool" in step else "stop"
    if "tool" in step:
        function = {"name": step["tool"], "arguments": json.dumps(step["input"])}
        message["tool_calls"] = [{"index": 0, "id": "call_" + uid, "type": "function", "function": function}]
    base = {
        "id": uid,
        "created": 1,
        "model": body.get("model"),
        "usage": {"prompt_tokens": 10, "completion_tokens": 5, "total_tokens": 15},
    }
    if not body.get("stream"):
        return {
            **base,
            "object": "chat.completion",
            "choices": [{"index": 0, "message": message, "finish_reason": why}],
        }
    chunks = [{"delta": message, "finish_reason": None}, {"delta": {}, "finish_reason": why}]
    return [
        *({**base, "object": "chat.completion.chunk", "choices": [{"index": 0, **chunk}]} for chunk in chunks),
        "[DONE]",
    ]


def gemini(step, _body, _uid):
    part = {"functionCall": {"name": step["tool"], "args": step["input"]}} if "tool" in step else {"text": step["text"]}
    usage = {"promptTokenCount": 10, "candidatesTokenCount": 5, "totalTokenCount": 15}
    return {
        "candidates": [{"content": {"role": "model", "parts": [part]}, "finishReason": "STOP"}],
        "usageMetadata": usage,
    }


ROUTES = {
    "/v1/messages": anthropic,
    "/responses": responses,
    "/chat/completions": chat,
    ":generateContent": gemini,
    ":streamGenerateContent": lambda *request: [gemini(*request)],
}


def with_usage(content, step):
    """While RUN_DIR/full exists, the next call of `ccmail inbox` reports a full context."""
    if "ccmail inbox" in json.dumps(step) and (RUN / "full").exists():
        (RUN / "full").unlink()
    elif not step.get("full"):
        return content
    return json.loads(
        re.sub(r'("(?:prompt|input|total)(?:_tokens|TokenCount)": )\d+', r"\g<1>127000", json.dumps(content))
    )


def event(fields):
    if isinstance(fields, str):
        return f"data: {fields}\n\n"
    return (f"event: {fields['type']}\n" if "type" in fields else "") + f"data: {json.dumps(fields)}\n\n"


class Handler(BaseHTTPRequestHandler):
    def reply(self, content, status=200):
        stream = isinstance(content, list)
        data = ("".join(map(event, content)) if stream else json.dumps(content)).encode()
        self.send_response(status)
        self.send_header("Content-Type", "text/event-stream" if stream else "application/json")
        self.send_header("Content-Length", str(len(data)))
        # Untold, a client may send its next request on this closing connection. Kilo's turn then never goes on.
        self.send_header("Connection", "close")
        self.end_headers()
        self.wfile.write(data)

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers.get("Content-Length", 0))) or "{}")
        with LOCK, (RUN / "headers.jsonl").open("a") as log:
            print(
                json.dumps({"path": self.path, **{key.lower(): value for key, value in self.headers.items()}}), file=log
            )
        route = next((render for ending, render in ROUTES.items() if self.path.split("?")[0].endswith(ending)), None)
        step = decide(body) if route else {"status": 404}
        if step.get("stall"):
            (RUN / "stalled").touch()
            while (RUN / "stalled").exists():
                time.sleep(0.1)
        if "status" in step:
            self.reply(
                {"type": "error", "error": {"type": "invalid_request_error", "message": "scripted"}}, step["status"]
            )
        else:
            self.reply(with_usage(route(step, body, uuid.uuid4().hex[:24]), step))

    def do_GET(self):
        self.reply({"object": "list", "data": [{"id": "mock", "object": "model"}], "models": []})

    def log_message(self, *_):
        pass


server = ThreadingHTTPServer(("127.0.0.1", 8099), Handler)
(RUN / "headers.jsonl").touch()
(RUN / "requests.jsonl").touch()
server.serve_forever()
