"""Codex, pi, opencode, Kilo, Gemini CLI, Copilot CLI and Qwen Code, each from an empty HOME and `ccmail setup`."""

from pathlib import Path

import pytest

from box import PROJECT, URL, until


def opencode_config(agent):
    provider = {
        "npm": "@ai-sdk/openai-compatible",
        "options": {"baseURL": f"{URL}/v1", "apiKey": "x"},
        "models": {"mock": {}},
    }
    # On a busy machine, Kilo stops a turn to ask whether to go on waiting for its first snapshot of the files.
    settings = {"autoupdate": False, "snapshot": False, "model": "mock/mock", "provider": {"mock": provider}}
    return {
        f".config/{agent}/{agent}.json": settings,
        # With no network, its own `npm install` of its plugin types would retry for over a minute.
        ".npmrc": "fetch-retries=0\n",
    }


# Qwen Code stops reading a command's output 200 ms after the exit. Short of CPU, it may have read nothing by then.
# So each of its shells exits only once its output is read. A socket can tell that, and a terminal cannot,
# so `enableInteractiveShell` is off. One test in `test_qwen.py` keeps the default terminal.
AWAIT_READER = """[ -z "$QWEN_CODE" ] || trap 'python3 -IS ~/await_reader.py' EXIT\n"""
CONFIGS = {
    "codex": {
        ".codex/config.toml": f'model = "mock"\nmodel_provider = "mock"\ncheck_for_update_on_startup = false\ndisable_paste_burst = true\n'
        f'[model_providers.mock]\nname = "mock"\nbase_url = "{URL}/v1"\nwire_api = "responses"\n'
        f'[projects."{PROJECT}"]\ntrust_level = "trusted"\n'
    },
    "pi": {
        ".pi/agent/models.json": {
            "providers": {
                "mock": {"baseUrl": f"{URL}/v1", "api": "openai-completions", "apiKey": "x", "models": [{"id": "mock"}]}
            }
        },
        ".pi/agent/settings.json": {"defaultProvider": "mock", "defaultModel": "mock"},
    },
    "opencode": opencode_config("opencode"),
    "kilo": opencode_config("kilo"),
    "gemini": {
        ".gemini/settings.json": {
            "security": {"auth": {"selectedType": "gemini-api-key"}},
            "model": {"name": "gemini-2.5-flash"},
            "general": {"enableAutoUpdate": False, "enableAutoUpdateNotification": False},
            "privacy": {"usageStatisticsEnabled": False},
        },
        ".gemini/policies/hold.toml": '[[rule]]\ntoolName = "run_shell_command"\ncommandPrefix = "./hold"\ndecision = "allow"\npriority = 1\n',
        ".gemini/trustedFolders.json": {PROJECT: "TRUST_FOLDER"},
    },
    "copilot": {".copilot/config.json": {"trustedFolders": [PROJECT]}},
    "qwen": {
        ".qwen/settings.json": {
            "security": {"auth": {"selectedType": "openai"}},
            "model": {"name": "mock"},
            "general": {"enableAutoUpdate": False},
            "privacy": {"usageStatisticsEnabled": False},
            # Each of these asks the model on the side, with the whole conversation.
            "ui": {"enableFollowupSuggestions": False},
            "memory": {"enableManagedAutoMemory": False},
            "tools": {"approvalMode": "default", "shell": {"enableInteractiveShell": False}},
            # A one-shot run has no shell unless a rule gives the tool's own name. The model logs no request without one.
            "permissions": {"allow": ["run_shell_command(./hold)"]},
        },
        ".qwen/.env": f"OPENAI_API_KEY=x\nOPENAI_BASE_URL={URL}/v1\nOPENAI_MODEL=mock\n",
        "await-reader": AWAIT_READER,
        "await_reader.py": Path(__file__).with_name("await_reader.py").read_text(),
    },
}
# How each is started, what shows that it is ready, and how it is left.
TERMINALS = {
    "codex": ("codex", "Ask Codex", "/quit"),
    "pi": ("pi", "ccmail.js", "/quit"),
    "opencode": ("opencode", "Ask anything", "/exit"),
    "kilo": ("kilo", "Ask anything", "/exit"),
    "gemini": ("gemini", "Type your message", "/quit"),
    "copilot": ("COPILOT_ALLOW_ALL=true copilot", "/ commands", "/exit"),
    "qwen": ("qwen", "Type your message", "/quit"),
}
NOTICE = "mail from another session is waiting"


def configure(box, agent):
    for name, content in CONFIGS[agent].items():
        box.write(name, content)


def install(box, agent, flags="--gemini-idle-wake"):
    configure(box, agent)
    box.sh(f"ccmail setup {agent} --yes {flags}")


def start(box, agent, flags="", prefix="", reach="live", command=None):
    """Starts an agent, gives it its first prompt, and returns its idle session."""
    command, ready = command or TERMINALS[agent][0], TERMINALS[agent][1]
    earlier = [row["id"] for row in box.sessions()]
    if agent == "codex":
        box.open(agent, f"{prefix} {command} {flags}", "ooks")
        pass_hook_review(box)
    else:
        box.open(agent, f"{prefix} {command} {flags}", ready, 180)
    box.type(agent, "hello there")
    session = box.reachable(agent, earlier, reach)
    until(lambda: "assistant: ok" in box.run(f"ccread {session}").stdout, "the first reply")
    box.idle(session)
    return session


def pass_hook_review(box):
    is_past = lambda screen: TERMINALS["codex"][1] in screen and "ooks" not in screen
    until(lambda: is_past(box.screen("codex")) or trust_hooks(box), "trusting the hooks")


def trust_hooks(box):
    """The choices stay on the screen, unnumbered, while Codex saves one. A digit typed then can start a prompt."""
    screen = box.screen("codex")
    if "2. Trust all" in screen:
        box.press("codex", "Enter" if "› 2. Trust all" in screen else "2")


def settled(box, agent, session):
    """Waits until the session is idle and, where its model has to, has armed itself again."""
    until(lambda: box.run(f"ccsend --self --as {session}").returncode == 0, f"{agent} listening again")
    box.sh(f"ccmail wait {session}")


@pytest.mark.parametrize("agent", TERMINALS)
def test_wake_mid_turn_receipt_reply_and_exit(box, agent):
    install(box, agent)
    session = start(box, agent)

    asked = box.send(session, "is a < b?\n    indented @@reply YES", "--ask")
    answer = box.json(f"ccmail show {asked['answer_id']} --json")[0]
    assert (answer["body"], answer["from"]["id"], answer["from"]["agent"]) == ("YES", session, agent)
    settled(box, agent, session)
    assert box.send(session, "a plain one", "--wait")["state"] == "seen"
    settled(box, agent, session)

    box.type(agent, box.script(box.long_call()))
    box.in_call()
    until(lambda: box.status(session) == "busy", "being listed as busy")
    notices = box.shown("a plain one").count(NOTICE)
    sent = [box.send(session, f"mid-turn {number}")["id"] for number in range(3)]
    box.finish_call()
    assert {line["state"] for line in box.json(f"ccmail status {' '.join(sent)} --wait --json")} == {"seen"}
    settled(box, agent, session)
    assert box.send(session, "the last one", "--wait")["state"] == "seen"
    shown = box.shown("the last one")
    assert [shown.count(f"| mid-turn {number}") for number in range(3)] == [1, 1, 1]
    assert shown.count(NOTICE) - notices <= 2
    # Where a channel has the user's authority, nothing that a sender wrote goes over it.
    if agent != "gemini":
        assert not any(
            "mid-turn" in item["text"] for item in box.requests()[-1] if item["role"] in ("user", "developer")
        )

    turns = box.json(f"ccread {session} --json")
    assert [turn["role"] for turn in turns if "is a < b?\n    indented" in turn["text"]] == ["peer"]
    assert [turn["text"][:11] for turn in turns if turn["role"] == "human"] == ["hello there", "please @@ru"]
    settled(box, agent, session)
    box.type(agent, TERMINALS[agent][2])
    until(lambda: not box.watchers(), "the watcher's end", 120)


@pytest.mark.parametrize("has_other_window", [False, True])
def test_no_turn_starts_in_a_codex_thread_whose_user_has_quit(box, has_other_window):
    install(box, "codex")
    session = start(box, "codex")
    if has_other_window:
        box.open("other", "codex", "Ask Codex")
    box.type("codex", "/quit")
    box.sees("codex", "EXITED")
    before = len(box.requests())
    assert box.send(session, "anyone there?", "--force --wait --timeout 5", code=4)["state"] == "queued"
    assert len(box.requests()) == before


def test_mail_does_not_rename_codex_to_its_provider(box):
    install(box, "codex")
    session = start(box, "codex")
    box.send(session, "a note", "--wait")
    box.idle(session)
    box.type("codex", "my own words")
    box.shown("my own words")
    assert len({(request["originator"], request["user-agent"]) for request in box.headers()}) == 1


def test_codex_without_a_daemon_gets_a_notice(box):
    install(box, "codex")
    session = start(box, "codex", "--no-daemon")
    assert box.send(session, "through the queue", "--wait")["state"] == "seen"
    assert NOTICE in box.shown("through the queue")


def test_claude_and_a_sandboxed_codex_hold_an_exchange_both_ways(box):
    box.onboard_claude()
    box.sh("ccmail setup claude --yes")
    install(box, "codex")
    claude, codex = box.claude("claude")["sessionId"], start(box, "codex")
    box.reachable("claude")
    box.type("claude", box.script({"shell": f"ccsend {codex} --ask 'ready? @@reply CODEX_READY'"}))
    until(lambda: any("CODEX_READY" in request[-1]["text"].split("\n") for request in box.requests()), "the answer")
    box.idle(codex)
    box.type("codex", box.script({"shell": f"touch ~/outside; ccsend {claude} 'and you? @@reply CLAUDE_READY'"}))
    assert "Read-only file system" in box.shown("| CLAUDE_READY")
    log = [(line["from"]["id"], line["to"]) for line in box.json("ccmail log --json")]
    assert log == [(claude, codex), (codex, claude), (codex, claude), (claude, codex)]


@pytest.mark.parametrize("agent", TERMINALS)
def test_an_agent_inside_another_never_sends_as_the_outer_one(box, agent):
    inner = {
        "codex": "codex exec --skip-git-repo-check -s workspace-write",
        "pi": "pi -p",
        "opencode": "opencode run",
        "kilo": "kilo run",
        "gemini": "gemini -p",
        "copilot": "copilot --allow-all -p",
        "qwen": "qwen --yolo -p",
    }[agent]
    install(box, agent)
    box.onboard_claude(permissions={"allow": ["Bash(./hold)"]})
    outer, to = box.claude("outer")["sessionId"], "11111111-2222-4333-8444-555555555555"
    box.write(
        "proj/hold",
        f"{inner} '{box.script({'shell': f'ccsend {to} --force hi'})}' </dev/null >inner.log 2>&1; touch ended",
    )
    (box.home / "proj/hold").chmod(0o755)
    box.type("outer", box.script({"shell": "./hold"}))
    until((box.home / "proj/ended").exists, "the inner run", 180)
    print((box.home / "proj/inner.log").read_text(), box.requests()[-2][-1])
    [message] = box.json("ccmail log --json")
    assert message["from"]["agent"] == agent and message["from"]["id"] != outer
    until(lambda: not box.watchers(), "the watchers' end")


def test_gemini_without_its_experiment_is_reached_at_its_next_turn(box):
    install(box, "gemini", flags="")
    session = start(box, "gemini", reach="next-turn")
    assert "next-turn" in box.sh(f"ccsend {session} 'when you can'")
    box.type("gemini", "anything new")
    until(lambda: box.json("ccmail log --json")[0]["state"] == "seen", "the receipt")
    box.idle(session)
    box.type("gemini", box.script({"shell": "ccsend x --as y hi"}))
    box.sees("gemini", "Allow")


def test_one_opencode_process_serves_each_of_its_sessions(box):
    install(box, "opencode")
    first = start(box, "opencode")
    box.type("opencode", "/new")
    box.sees("opencode", "Ask anything")
    box.type("opencode", "hello again")
    second = box.reachable("opencode", besides=[first])
    answers = box.json(f"ccsend {first} --also {second} --ask --json 'who? @@reply ME'")
    assert all(box.json(f"ccmail show {line['answer_id']} --json")[0]["from"]["id"] == line["to"] for line in answers)
