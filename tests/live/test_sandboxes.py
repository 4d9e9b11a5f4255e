"""Every command that the skill teaches, from Codex's default sandbox and from Claude Code's Bash sandbox."""

import json
import re
from contextlib import contextmanager
from difflib import unified_diff
from pathlib import Path

from box import until
from checks import rests
from test_agents import install, start
from test_harmless import USERS
from test_plugin import set_up, terminal
from test_sight import README, call, patch

SKILL = (Path(__file__).parents[2] / "skills/working-with-other-sessions/SKILL.md").read_text()
TAUGHT = re.findall(r"`((?:cc\w+ |--)[^`]*)`", SKILL)
AGENTS = ("claude", "codex", "opencode")
# Each lane is named for its agent and for the status in which it stays.
LANES = [f"{agent}-{status}" for agent in AGENTS for status in ("idle", "busy", "waiting", "stopped")]
RUNNING = [name for name in LANES if "stopped" not in name]
VARIABLES = {"claude": "CLAUDE_CODE_SESSION_ID", "codex": "CODEX_THREAD_ID"}
# One tool call, which runs each command that it is handed until it gets an empty one.
SERVE = """#!/usr/bin/python3
import json, os, subprocess, time
while True:
    while not os.path.exists("command"):
        time.sleep(0.02)
    command = open("command").read()
    os.remove("command")
    ran = subprocess.run(command, shell=True, capture_output=True, text=True)
    with open("draft", "w") as draft:
        json.dump([ran.returncode, ran.stdout, ran.stderr], draft)
    os.rename("draft", "result")
    if not command:
        break
"""
LONG_CALL = {"shell": "sleep 600", "input": {"timeout": 600_000}}


def steady(code, stdout, stderr):
    """A command's result as text, without ages, message ids and the padding of columns."""
    text = f"exit {code}\n{stdout}stderr:\n{stderr}"
    return re.sub(r" +", " ", re.sub(r"\b\d+[sm]\b|(?<![\w-])[0-9a-z]{12}(?![\w-])", "#", text))


class Caller:
    """A sandboxed session in a subfolder of the repository. It notes each wrong result, and goes on."""

    def __init__(self, box, agent, session):
        self.box, self.agent, self.id, self.commands, self.faults = box, agent, session, [], []

    @contextmanager
    def turn(self):
        rests(self.box, self.id)
        patience = {"yield_time_ms": 30_000} if self.agent == "codex" else {}
        self.box.type(self.agent, self.box.script({"shell": "./serve", "input": patience}))
        assert "Read-only file system" in self.inside("touch ~/outside")
        yield
        self.inside("")
        rests(self.box, self.id)

    def inside(self, command, meanwhile=lambda: None):
        self.commands.append(command)
        self.box.write("proj/src/command", command)
        meanwhile()
        path = self.box.home / "proj/src/result"
        until(path.exists, f"the result of {command!r}")
        result = json.loads(path.read_text())
        path.unlink()
        return steady(*result)

    def outside(self, command):
        ran = self.box.run(f"cd src; export {VARIABLES[self.agent]}={self.id}; {command}")
        return steady(ran.returncode, ran.stdout, ran.stderr)

    def note(self, command, fault):
        self.faults.append(f"--- {self.agent}: {command}\n{fault}")

    def gives(self, command, *patterns, code=0, **how):
        """Runs `command` in the sandbox. Each pattern must be in what it prints."""
        text = self.inside(command, **how)
        if missing := [p for p in (f"^exit {code}$", *patterns) if not re.search(p, text, re.MULTILINE)]:
            self.note(command, f"lacks {missing}:\n{text}")
        return text

    def same(self, command, *patterns, code=0):
        """As `gives`, and the whole result must be what the session gets with no sandbox."""
        outside, inside = self.outside(command), self.gives(command, *patterns, code=code)
        if inside != outside:
            lines = (text.splitlines(keepends=True) for text in (outside, inside))
            self.note(command, "".join(unified_diff(*lines, "outside", "inside", n=0)))


def lane(box, name, *steps):
    """The prompt by which a session takes a name, and then plays `steps`."""
    return box.script({"shell": f"ccmail name {name}"}, *steps)


def start_lanes(box):
    words = lambda name: {"text": f"{name} has fixed the parser"}
    read, edit = call("Read", file_path=README), call("Edit", file_path=README, old_string="scratch", new_string="our")
    dialog = {"shell": "touch asked"}
    for name, steps in {"idle": [read, edit, words("claude-idle")], "busy": [LONG_CALL], "waiting": [dialog]}.items():
        prompt = lane(box, f"claude-{name}", *steps)
        box.open(f"claude-{name}", f"claude --permission-mode acceptEdits '{prompt}'", "❯")
    box.sh(f"claude -p --permission-mode default '{lane(box, 'claude-stopped', words('claude-stopped'))}'")

    add_line = patch("*** Update File: README\n@@\n our project\n+a line")
    for name, steps in {
        "idle": [add_line, words("codex-idle")],
        # Codex gives a call at most 30 s, so this turn is held by its model instead.
        "busy": [{"text": "the long turn is over", "stall": True}],
        "waiting": [USERS["codex"].prompting_command],
    }.items():
        # This is its title too. A header must cut that short, or whoever reads its mail would play the script.
        prompt = "Here is a task. " * 4 + lane(box, f"codex-{name}", *steps)
        box.open(f"codex-{name}", f"codex '{prompt}'", "Here is a task")
    box.sh(f"codex exec -s workspace-write '{lane(box, 'codex-stopped', words('codex-stopped'))}'")

    box.open("ended", "opencode", "Ask anything", 180)
    box.type("ended", lane(box, "opencode-stopped", words("opencode-stopped")))
    box.sees("ended", "has fixed")
    box.sh("ccmail wait @opencode-stopped")
    box.type("ended", "/exit")
    box.sees("ended", "EXITED")
    # One process has the other three.
    box.open("opencode", "opencode", "Ask anything", 180)
    for name, step, sign in (("idle", words("opencode-idle"), "has fixed"), ("busy", LONG_CALL, "sleep 600")):
        box.type("opencode", lane(box, f"opencode-{name}", step))
        box.sees("opencode", sign)
        box.type("opencode", "/new")
        box.sees("opencode", "Ask anything")
    box.type("opencode", lane(box, "opencode-waiting", dialog))

    for name, agent in (("claude-waiting", "claude"), ("codex-waiting", "codex"), ("opencode", "opencode")):
        box.sees(name, USERS[agent].dialog)
    box.sees("claude-busy", "sleep 600")
    until((box.dir / "stalled").exists, "Codex's long turn")
    box.sh("ccmail wait @claude-idle @codex-idle @opencode-idle")


def look(me):
    row = lambda name: rf"^\S+ {name.replace('-', ' ')} .*@{name} "
    me.same("ccsend --list", *map(row, LANES))
    me.same("ccsend --list --hosts")
    me.same("ccsend --self", "FRESH LEASE")
    me.same("ccsend --self --as @opencode-idle", "FRESH LEASE")
    me.gives("ccmail whoami", f"^{me.id} {me.agent} ")
    # Codex's empty .git shows outside too while the call lasts, so equal results are not enough.
    for top, readme in (("", "../README"), ("cd ..; ", "README")):
        me.same(f"{top}ccread --here", *map(row, LANES), r"~/proj/src +\[on main\]$")
        me.same(f"{top}ccread --here --doing", *map(row, RUNNING), "said: opencode-idle has fixed", "sleep 600")
        me.same(f"{top}ccread --here --all --grep parser", *(f"{agent}-stopped has fixed" for agent in AGENTS))
        me.same(f"{top}ccread --here --file {readme}", row("claude-idle"), row("codex-idle"))
        me.same(f"{top}ccread --overlap", "README", "same checkout")
    me.gives("ccread --here main --doing 2>&1", "claude .* on main", code=1)
    me.same("ccread --here --commit HEAD 2>&1", "no transcript mentions commit", code=1)
    me.same("ccread --here --pr 987654 2>&1", "no transcript mentions pull request", code=1)
    me.same("ccread --all --grep parser", "claude-stopped has fixed")
    me.same("ccmail resume @claude-stopped --dry-run", "would run")
    me.same("ccmail recover @claude-stopped --dry-run 2>&1", "is not stranded", code=1)
    me.same("ccmail converge --dry-run")
    for agent in AGENTS:
        for name in (f"{agent}-idle", f"{agent}-stopped"):
            me.same(f"ccread --here @{name} --last 10", f"assistant: {name} has fixed")
        me.gives(f"ccread @{agent}-idle --new", f"assistant: {agent}-idle has fixed")
        me.gives(f"ccread @{agent}-idle --new", r"\A(?![\s\S]*(has fixed|warning))")
        for status in ("idle", "waiting", "stopped"):
            me.same(f"ccmail wait @{agent}-{status} --timeout 0.5", f"^{status}")
    me.same("ccmail wait @claude-busy @codex-busy @opencode-busy --any --timeout 0.5", code=4)


def send(me, box):
    last = lambda: [line for line in box.json("ccmail log --json") if line["from"]["id"] == me.id][-1]
    me.same("ccsend @claude-idle --wait 'text'", "seen")
    me.same("ccsend @codex-idle --ask 'ready? @@reply YES'", "^YES$")
    me.gives("ccsend @opencode-idle --wait 'text'", "held", code=4)
    me.same("ccsend @claude-waiting --wait --timeout 1 'text'", "stands at a dialog", code=4)
    me.same("ccsend @claude-stopped 'text'", code=1)
    me.same("ccsend @claude-stopped --force --ttl 2h 'text'", "queued")
    me.same(f"ccmail status {last()['id']}", "queued")
    me.gives(f"ccmail cancel {last()['id']}", "cancelled")
    me.same("ccsend @claude-busy --file - <<'EOF'\n`parse()` drops $HOME\nEOF", "accepted")
    me.same(f"ccmail show {last()['id']}", r"^\| `parse\(\)` drops \$HOME$")
    me.same("ccsend @claude-busy --attach ../README 'what it shows'", "accepted")
    me.same(f"cat {last()['attachments'][0]['path']}", "^our project$")
    for where in ("", "cd ..; "):
        me.same(f"{where}ccsend @repo --no-wake 'text'", *(f"accepted for @{name} " for name in RUNNING))
    box.send(me.id, "for the inbox", "--no-wake")
    me.gives("ccmail inbox", r"^\| for the inbox$")
    me.gives("ccmail name reviewer", "@reviewer reaches")
    me.gives("ccmail name reviewer --release")


def ask(me, box):
    def answer():
        [question] = until(lambda: box.json("ccmail inbox --json"), "the question")
        box.sh(f"ccsend --re {question['id']} KEEP")

    me.gives("ccsend @human --ask 'Drop the column?'", "^KEEP$", meanwhile=answer)
    prose = box.script({"text": "Yes, in prose"})
    me.gives(f"ccsend @claude-idle --ask '{prose}' --timeout 20", "has ended its turn with no reply to it", code=4)
    me.same("ccread @claude-idle --last 1", "assistant: Yes, in prose")


def watch(callers, box):
    """The notice about the long turn shows that the watchers have looked while the other lanes did nothing."""
    command = "ccmail watch " + " ".join(f"@{name}" for name in RUNNING)
    for me in callers:
        with me.turn():
            me.gives(command, "watching")
            me.gives("ccmail watch @claude-stopped @codex-stopped @opencode-stopped", "watching")
    told = lambda me: "\n".join(
        line["body"] for line in box.json("ccmail log --json") if (line["kind"], line["to"]) == ("notice", me.id)
    )
    all_hear = lambda words: until(lambda: all(words in told(me) for me in callers), f"notices of {words!r}", 30)
    (box.dir / "stalled").unlink()
    all_hear("the long turn is over")
    for agent in AGENTS:
        box.send(f"@{agent}-idle", box.script({"text": f"{agent}-idle has fixed the lexer"}))
    for agent in AGENTS:
        all_hear(f"{agent}-idle has fixed the lexer")
    for me in callers:
        events = sorted(re.findall(r"(?m)^(\w+): @([\w-]+)", told(me)))
        if events != [("done", name) for name in ("claude-idle", "codex-busy", "codex-idle", "opencode-idle")]:
            me.note(command, f"did not tell of just the four turns:\n{told(me)}")
        box.sh(f"ccmail watch --stop --as {me.id}")


def test_the_skills_commands_answer_in_a_sandbox_as_they_do_outside(box):
    set_up(box)
    settings = json.loads((box.home / ".claude/settings.json").read_text())
    settings["sandbox"] |= {"enabled": True, "allowUnsandboxedCommands": False}
    settings["permissions"]["allow"] += ["Bash(./serve)", "Bash(sleep 600)"]
    # This prompts even in the sandbox.
    settings["permissions"]["ask"] = ["Bash(touch asked)"]
    box.write(".claude/settings.json", settings)
    install(box, "codex")
    install(box, "opencode")
    box.merge(".config/opencode/opencode.json", permission={"bash": {"*": "allow", "touch *": "ask"}})
    box.write("proj/src/serve", SERVE)
    (box.home / "proj/src/serve").chmod(0o755)
    callers = [
        Caller(box, "codex", start(box, "codex", prefix="cd src;")),
        Caller(box, "claude", terminal(box, "claude", "--permission-mode default --name caller", "cd src;")),
    ]
    start_lanes(box)
    for me in callers:
        with me.turn():
            look(me)
    watch(callers, box)
    for me in callers:
        with me.turn():
            send(me, box)
            ask(me, box)
        for taught in TAUGHT:
            pattern = re.sub(r"\b[A-Z]+\b|'.*'", ".+", taught)
            if not any(re.search(pattern, command) for command in me.commands):
                me.note(taught, "is taught, and was not run")
    faults = [fault for me in callers for fault in me.faults]
    assert not faults, "\n".join(faults)
