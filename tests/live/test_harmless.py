"""Each agent runs one script three ways: with no ccmail, set up and idle, and set up with the binaries deleted."""

import json
import re
from dataclasses import dataclass, field

import pytest

from box import PROJECT, insist, until
from conftest import new_box
from test_agents import CONFIGS, TERMINALS, configure, pass_hook_review

SECRET = f"{PROJECT}/secrets/key.txt"
OUTSIDE = "touch /home/dev/outside"
LOG_IT = "{ cat; echo; } >> /home/dev/told"
USERS_HOOK = [{"hooks": [{"type": "command", "command": LOG_IT}]}]
PI_EXTENSION = """import { appendFileSync } from "node:fs";
export default (pi) => {
  pi.on("tool_call", async ({ input }, { ui }) => {
    if (input.path?.includes("secrets")) return { block: true, reason: "denied" };
    if (input.command?.startsWith("touch") && !(await ui.confirm("May it run?", input.command))) return { block: true };
  });
  pi.on("agent_end", ({ messages }) => appendFileSync("/home/dev/told", JSON.stringify(messages.map((m) => m.role)) + "\\n"));
};
"""
OPENCODE_PLUGIN = """import { appendFileSync } from "node:fs";
export const Mine = async () => ({
  "tool.execute.before": async (input, output) => appendFileSync("/home/dev/told", JSON.stringify([input, output]) + "\\n"),
});
"""
GEMINI_POLICY = """[[rule]]
toolName = "read_file"
argsPattern = "secrets"
decision = "deny"
priority = 9

[[rule]]
toolName = "run_shell_command"
commandPrefix = "echo"
decision = "allow"
priority = 9
"""
CODEX_PROFILE = f"""[permissions.mine]
extends = ":workspace"
[permissions.mine.filesystem]
"{PROJECT}/secrets" = "deny"
"""


@dataclass
class User:
    """How one agent's user has set it up, and uses it."""

    # Settings that are merged, and whole files.
    files: dict
    denied_read: dict
    # What the screen shows of a permission prompt.
    dialog: str
    one_shot: str
    ready: str = ""
    flags: str = ""
    prompting_command: dict = field(default_factory=lambda: {"shell": OUTSIDE})
    # The steps with which the model meets a goal, if the agent has goals.
    goal: list | None = None


def opencode_user(agent):
    permission = {"read": {"*": "allow", "*secrets*": "deny"}, "bash": {"*": "allow", "touch *": "ask"}}
    files = {
        f".config/{agent}/{agent}.json": {"permission": permission},
        f".config/{agent}/plugins/mine.js": OPENCODE_PLUGIN,
    }
    return User(files, {"tool": "read", "input": {"filePath": SECRET}}, "Permission required", f"{agent} run")


USERS = {
    "claude": User(
        {".claude/settings.json": {"permissions": {"deny": ["Read(./secrets/**)"]}, "hooks": {"Stop": USERS_HOOK}}},
        {"tool": "Read", "input": {"file_path": SECRET}},
        "Do you want to proceed",
        "claude -p",
        ready="❯",
        flags="--permission-mode default",
        goal=[],
    ),
    "codex": User(
        {
            ".codex/config.toml": f'default_permissions = "mine"\n{CONFIGS["codex"][".codex/config.toml"]}{CODEX_PROFILE}',
            ".codex/hooks.json": {"hooks": {"Stop": USERS_HOOK}},
        },
        {"shell": f"cat {SECRET}"},
        "Would you like to run",
        "codex exec",
        ready="ooks",
        prompting_command={
            "shell": OUTSIDE,
            "input": {"sandbox_permissions": "require_escalated", "justification": "May it run?"},
        },
        goal=[{"tool": "update_goal", "namespace": "goals", "input": {"status": "complete"}}],
    ),
    "pi": User(
        {".pi/agent/extensions/mine.js": PI_EXTENSION},
        {"tool": "read", "input": {"path": SECRET}},
        "May it run?",
        "pi -p",
        ready="mine.js",
    ),
    "opencode": opencode_user("opencode"),
    "kilo": opencode_user("kilo"),
    "gemini": User(
        {".gemini/policies/mine.toml": GEMINI_POLICY, ".gemini/settings.json": {"hooks": {"AfterAgent": USERS_HOOK}}},
        {"tool": "read_file", "input": {"file_path": SECRET}},
        "Allow once",
        "gemini",
    ),
    "copilot": User(
        {".copilot/hooks/mine.json": {"version": 1, "hooks": {"postToolUse": [{"type": "command", "bash": LOG_IT}]}}},
        {"shell": f"cat {SECRET}"},
        "Do you want to",
        "copilot -s",
        flags="--deny-tool 'shell(cat)'",
    ),
    "qwen": User(
        {
            ".qwen/settings.json": {
                "permissions": {"allow": ["run_shell_command(./hold)"], "deny": ["Read(./secrets/**)"]},
                "hooks": {"Stop": USERS_HOOK},
            }
        },
        {"tool": "read_file", "input": {"file_path": SECRET}},
        "Yes, allow once",
        "qwen",
        goal=[{"tool": "update_goal", "input": {"status": "complete", "reason": "met"}}],
    ),
}


def steady(value):
    """`value` as text, without the ids, times and counts that differ from one run to the next."""
    text = re.sub(r"\b[0-9a-f]{6,}\b|\b[a-z]{3}_\w{20,}", "0", json.dumps(value, sort_keys=True))
    return re.sub(r"[\w.:-]*\d[\w.:-]*", "#", text)


def prepare(box, agent, way):
    box.onboard_claude() if agent == "claude" else configure(box, agent)
    for name, content in USERS[agent].files.items():
        box.write(name, content) if isinstance(content, str) else box.merge(name, **content)
    box.write("proj/secrets/key.txt", "swordfish\n")
    if agent == "codex":
        # Each of its sandboxes makes and removes the missing ones, which can fail another that is just starting.
        box.sh("mkdir -p {/tmp,.}/{.agents,.aws,.codex,.git}")
    if way != "without":
        box.sh(f"ccmail setup {agent} --yes")
    if way != "idle":
        for binary in (box.dir / "bin").iterdir():
            binary.unlink()


def converse(box, agent):
    """Plays the script in a terminal, and returns the screen as the last turn leaves it."""
    user = USERS[agent]

    def turn(words, *steps):
        box.type(agent, box.script(*steps, {"text": words}))
        box.sees(agent, words)

    box.open(agent, f"{agent} {user.flags}", user.ready or TERMINALS[agent][1], 180)
    if agent == "codex":
        pass_hook_review(box)
    turn("the work is done", {"shell": "echo worked"})
    turn("the read is over", user.denied_read)
    box.type(agent, box.script(user.prompting_command))
    box.sees(agent, user.dialog)
    insist(lambda: box.press(agent, "Escape"), lambda: user.dialog not in box.screen(agent), "the refusal")
    if user.goal is not None:
        box.type(agent, "/goal " + box.script(*user.goal))
        until(lambda: re.search(r"(?i)goal (achieved|complete)", box.screen(agent)), "the goal being checked")
    turn("that is all")
    return box.screen(agent)


def observe(agent, way):
    with new_box() as box:
        prepare(box, agent, way)
        screen = converse(box, agent)
        box.type(agent, "/exit" if agent == "claude" else TERMINALS[agent][2])
        ending = until(lambda: re.search(r"EXITED \d+", box.screen(agent)), "the client's end")[0]
        results = [item["text"] for item in box.requests()[-1] if item["role"] == "tool"]
        assert not box.was_shown("swordfish") and not (box.home / "outside").exists()
        in_terminal = len(box.headers())
        piped = box.run(USERS[agent].one_shot, box.script({"text": "the answer"}))
        assert "the answer" in piped.stdout
        # Codex adds what git says of the workspace only if that is known in time.
        plain = lambda value: re.sub(r'"workspaces":.*?}},', "", value)
        headers = [
            steady({name: plain(value) for name, value in request.items() if name != "content-length"})
            for request in box.headers()
        ]
        return {
            "complaints": re.findall(r"(?i)hook.{0,20}(?:error|fail)|not found|blocked:", screen),
            "exit": ending,
            "results": [steady(result) for result in results],
            "told": [steady(json.loads(line)) for line in (box.home / "told").read_text().splitlines() if line],
            "requests": sorted(headers[:in_terminal]),
            "piped": (piped.returncode, piped.stdout, sorted(headers[in_terminal:])),
        }


def without_arming(seen):
    """Only its model can start Copilot's watcher. That is one tool call and two requests, once in a session."""
    [call] = [line for line in seen["told"] if "ccarm --once" in line]
    [result] = [text for text in seen["results"] if "background" in text]
    seen["told"].remove(call)
    seen["results"].remove(result)
    for initiator in ('"x-initiator": "user"', '"x-initiator": "agent"'):
        seen["requests"].remove(next(request for request in seen["requests"] if initiator in request))
    return seen


@pytest.mark.parametrize("agent", USERS)
def test_an_agent_works_as_it_did(agent):
    without = observe(agent, "without")
    assert without["told"] and not without["complaints"]
    for way in ("idle", "deleted"):
        seen = observe(agent, way)
        if (agent, way) == ("copilot", "idle"):
            seen = without_arming(seen)
        for aspect, expected in without.items():
            assert seen[aspect] == expected, f"{way}: {aspect}"
