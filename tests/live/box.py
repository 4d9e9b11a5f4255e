"""One isolated machine with the real agents, ccmail's binaries and the scripted model in it."""

import json
import os
import shlex
import shutil
import subprocess
import time
from pathlib import Path

TOOLS = Path(os.environ["CCMAIL_TOOLS"])
BINARIES = Path(os.environ["CCMAIL_BINARIES"])
URL = "http://127.0.0.1:8099"
KEY = "dummy-key-for-the-mock"
NOBODY = 65534
PROJECT = "/home/dev/proj"
ENVIRONMENT = {
    "HOME": "/home/dev",
    "USER": "dev",
    "SHELL": "/bin/bash",
    "LANG": "C.UTF-8",
    "TERM": "xterm-256color",
    "PATH": "/home/rig/bin:/home/tools/agents/node_modules/.bin:/home/tools/node/bin:/usr/bin:/bin",
    "ANTHROPIC_API_KEY": KEY,
    "ANTHROPIC_BASE_URL": URL,
    "DISABLE_AUTOUPDATER": "1",
    # Only Qwen Code's tests write this file. The client would not take the variable from its own `.env`.
    "BASH_ENV": "/home/dev/await-reader",
    "PI_OFFLINE": "1",
    "GEMINI_API_KEY": KEY,
    "GOOGLE_GEMINI_BASE_URL": URL,
    "OPENCODE_DISABLE_MODELS_FETCH": "1",
    "KILO_DISABLE_MODELS_FETCH": "1",
    "COPILOT_OFFLINE": "true",
    "COPILOT_MODEL": "mock",
    "COPILOT_PROVIDER_BASE_URL": f"{URL}/v1",
    # Claude Code would run git for this soon after it starts, and a child process is a veto for `ccmail adopt`.
    "CLAUDE_CODE_DISABLE_OFFICIAL_MARKETPLACE_AUTOINSTALL": "1",
}


def until(probe, what, timeout=60):
    deadline = time.time() + timeout
    while not (found := probe()):
        assert time.time() < deadline, f"never happened: {what}"
        time.sleep(min(0.1 + (time.time() - deadline + timeout) / 100, 5))
    return found


def insist(act, is_done, what, patience=3):
    """Repeats `act` until it takes effect. A client drops keys while it draws a dialog, and commands during a turn."""

    def attempt():
        act()
        deadline = time.time() + patience
        # The screen flickers while it is drawn. Acting again at once could answer a dialog.
        return until(lambda: "done" if is_done() and is_done() else time.time() > deadline, what) == "done"

    until(attempt, what)


def json_lines(text):
    return [json.loads(line) for line in text.split("\n")[:-1]]


class Box:
    def __init__(self, directory):
        self.dir, self.home, self.terminals = Path(directory), Path(directory) / "home", []
        self.channel = "socket"
        for folder in ("home/proj", "scripts", "bin"):
            (self.dir / folder).mkdir(parents=True)
        for name in ("ccsend", "ccarm", "ccread", "ccmail"):
            shutil.copy(BINARIES / name, self.dir / "bin")
        self.dir.chmod(0o755)
        self.write("proj/README", "scratch project\n")
        self.write(".profile", f"export PATH={ENVIRONMENT['PATH']}\n")
        launch = Path(__file__).with_name("launch.sh")
        self.process = subprocess.Popen([launch, self.dir, TOOLS], stdin=subprocess.DEVNULL)
        until((self.dir / "requests.jsonl").exists, "the box's start")
        self.init = Path(f"/proc/{self.process.pid}/task/{self.process.pid}/children").read_text().split()[0]
        self.sh("git config --global user.name dev; git config --global user.email dev@example.com")
        self.sh("git init -q -b main . && git add . && git commit -qm start")

    def close(self):
        self.process.kill()
        self.process.wait()

    def write(self, name, content):
        """The file appears whole and with its owner, since a running process may read or remove it at once."""
        path, draft = self.home / name, self.dir / "draft"
        path.parent.mkdir(parents=True, exist_ok=True)
        draft.write_text(content if isinstance(content, str) else json.dumps(content, indent=2) + "\n")
        for own in (draft, *(folder for folder in path.parents if folder.is_relative_to(self.home))):
            os.chown(own, NOBODY, NOBODY)
        draft.replace(path)

    def merge(self, name, **settings):
        path = self.home / name
        self.write(name, (json.loads(path.read_text()) if path.exists() else {}) | settings)

    def command(self, script):
        enter = ["nsenter", "-t", self.init, "-m", "-n", "-p", "-S", str(NOBODY), "-G", str(NOBODY)]
        return [*enter, "env", "-i", "-C", PROJECT, *(f"{k}={v}" for k, v in ENVIRONMENT.items()), "bash", "-c", script]

    def run(self, script, stdin=""):
        return subprocess.run(
            self.command(script),
            input=stdin,
            capture_output=True,
            text=True,
            timeout=240,
            check=False,
            env={"PATH": "/usr/bin"},
        )

    def sh(self, script, stdin="", code=0):
        ran = self.run(script, stdin)
        assert ran.returncode == code, ran
        return ran.stdout

    def json(self, script, stdin="", code=0):
        return json_lines(self.sh(script, stdin, code))

    def send(self, to, body, flags="", code=0):
        return self.json(f"ccsend {shlex.quote(to)} --json {flags} --file -", body, code)[0]

    def state(self, message):
        return self.json(f"ccmail status {message['id']} --json")[0]["state"]

    def sessions(self):
        return self.json("ccsend --list --json")

    def reachable(self, agent, besides=(), reach="live"):
        """Waits for a session of `agent` that can be reached, and returns its id."""
        rows = lambda: (
            r["id"] for r in self.sessions() if (r["agent"], r["reach"]) == (agent, reach) and r["id"] not in besides
        )
        return until(lambda: next(rows(), None), f"a {reach} {agent} session")

    def status(self, session):
        return next(row["status"] for row in self.sessions() if row["id"] == session)

    def idle(self, session):
        until(lambda: self.status(session) == "idle", f"{session} being idle")

    def watchers(self):
        return self.run("ps -C ccarm -o stat=,args= | grep -v ^Z").stdout.splitlines()

    def tmux(self, *arguments):
        return self.run(shlex.join(["tmux", "-u", "-f", "/dev/null", *arguments]) + " 2>/dev/null").stdout

    def open(self, name, script, ready, timeout=90):
        """Runs `script` in a terminal called `name`, until the screen shows `ready`."""
        self.terminals.append(name)
        self.tmux("new-session", "-d", "-s", name, "-x", "170", "-y", "50", f"{script}; echo EXITED $?; sleep 3600")
        self.sees(name, ready, timeout)

    def screen(self, name):
        return self.tmux("capture-pane", "-p", "-t", name)

    def sees(self, name, text, timeout=60):
        until(lambda: text in self.screen(name), f"{text!r} on {name}'s screen", timeout)

    def cursor_line(self, name):
        """An Enter that was taken for a paste leaves the cursor on a blank line, below the text."""
        query = ("display", "-p", "-t", name, "#{cursor_y}", ";", "capture-pane", "-p", "-t", name)
        cursor, *lines = self.tmux(*query).split("\n")
        row = int(cursor)
        return lines[row].strip() or "".join(lines[row - 1 : row])

    def catches_up(self, name):
        """Waits until every process of the terminal is asleep, so that the screen shows what the next key will meet."""
        states = f"ps -o state= -t $(tmux display -p -t {name} '#{{pane_tty}}')"
        until(lambda: set(self.sh(states).split()) <= {"S", "Z"}, f"{name} catching up")

    def press(self, name, *keys):
        """A client draws a dialog before it listens for the dialog's keys, and takes keys that pile up for a paste."""
        self.catches_up(name)
        self.tmux("send-keys", "-t", name, *keys)
        self.catches_up(name)

    def type(self, name, text):
        """Plays the human. A client that is still starting drops keys, and one that is busy takes Enter for a paste."""

        def type_text():
            """A client may have dropped only a part of an earlier try."""
            nonlocal has_tried
            if has_tried:
                self.press(name, "C-u")
            has_tried = True
            self.press(name, "-l", text)

        is_in_input = lambda: text in self.cursor_line(name)
        before, has_tried = self.screen(name).count(text), False
        insist(type_text, lambda: self.screen(name).count(text) > before or is_in_input(), "the typed text")
        insist(lambda: self.press(name, "Enter"), lambda: not is_in_input(), "the prompt being taken")

    def script(self, *steps):
        """Stores the model's replies, and returns the words that play them."""
        name = f"s{len(list((self.dir / 'scripts').iterdir()))}"
        (self.dir / "scripts" / f"{name}.json").write_text(json.dumps(steps))
        return f"please @@run {name}"

    def long_call(self):
        """A step that stays in its tool call until `finish_call`."""
        self.write(
            "proj/hold", "#!/bin/sh\ntouch started; until [ -e finish ]; do sleep 0.1; done; rm started finish\n"
        )
        (self.home / "proj/hold").chmod(0o755)
        return {"shell": "./hold"}

    def in_call(self):
        until((self.home / "proj/started").exists, "the long tool call")

    def finish_call(self):
        self.write("proj/finish", "")

    def requests(self):
        return json_lines((self.dir / "requests.jsonl").read_text())

    def headers(self):
        return json_lines((self.dir / "headers.jsonl").read_text())

    def shown(self, needle, timeout=60):
        """Waits until the model is shown `needle`, and returns all the input of the latest request that has it."""
        texts = lambda: ("\n".join(item["text"] for item in request) for request in reversed(self.requests()))
        return until(
            lambda: next((text for text in texts() if needle in text), None),
            f"the model being shown {needle!r}",
            timeout,
        )

    def was_shown(self, needle):
        return any(needle in item["text"] for request in self.requests() for item in request)

    def onboard_claude(self, config=None, **settings):
        """The answers that a person gives on the first run."""
        self.merge(f"{config or '.claude'}/settings.json", **settings)
        self.write(
            f"{config}/.claude.json" if config else ".claude.json",
            {
                "hasCompletedOnboarding": True,
                "theme": "dark",
                "customApiKeyResponses": {"approved": [KEY[-20:]], "rejected": []},
                "projects": {PROJECT: {"hasTrustDialogAccepted": True}},
            },
        )

    def claude(self, name, flags="--permission-mode default", prefix=""):
        """Starts the terminal client, and returns its registry entry."""
        known = [entry["pid"] for entry in self.registry()]
        self.open(name, f"{prefix} claude {flags}", "❯")
        return until(
            lambda: next((entry for entry in self.registry() if entry["pid"] not in known), None), "a registry entry"
        )

    def registry(self):
        """A client writes over its entry and then truncates it, so the tail of a longer one may follow."""
        texts = (path.read_text() for path in self.home.glob(".claude*/sessions/*.json"))
        return [json.JSONDecoder().raw_decode(text)[0] for text in texts if text.endswith("}")]

    def transcript(self, session):
        return "".join(path.read_text() for path in self.home.glob(f".claude*/projects/*/{session}.jsonl"))
