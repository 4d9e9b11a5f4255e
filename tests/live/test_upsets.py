"""What interrupts a session of the other agents: compaction, Esc, a kill, `/clear` and the human's own commands."""

import json

import pytest

from box import until
from test_agents import install, settled, start


@pytest.mark.parametrize("agent", ["codex", "opencode", "kilo"])
def test_mail_that_only_the_summariser_saw_comes_again(box, agent):
    install(box, agent)
    if agent == "codex":
        config = ".codex/config.toml"
        box.write(config, "model_auto_compact_token_limit = 100000\n" + (box.home / config).read_text())
    else:
        config = f".config/{agent}/{agent}.json"
        settings = json.loads((box.home / config).read_text())
        settings["provider"]["mock"]["models"]["mock"] = {"limit": {"context": 128000, "output": 8000}}
        box.write(config, settings)
    session = start(box, agent, "--no-daemon" if agent == "codex" else "")
    (box.dir / "full").touch()
    assert box.send(session, "mind the gap", "--wait")["state"] == "seen"
    assert box.was_shown("| mind the gap")
    assert "Conversation compacted" in box.sh(f"ccread {session}")


def mail_in_flight(box, agent):
    install(box, agent)
    session = start(box, agent)
    box.type(agent, box.script(box.long_call()))
    box.in_call()
    sent = box.send(session, "in flight")["id"]
    box.sh(f"until grep -rqs noticed ~/.claude/mailbox/msgs/{session}; do sleep 0.1; done")
    if agent == "opencode":
        box.sees(agent, "mail from another")
    return session, sent


def test_opencode_is_woken_after_its_user_interrupts_a_turn(box):
    session, sent = mail_in_flight(box, "opencode")
    until(lambda: box.press("opencode", "Escape") or "interrupted" in box.screen("opencode"), "Esc")
    assert box.send(session, "afterwards", "--wait --timeout 60")["state"] == "seen"
    assert box.state({"id": sent}) == "seen"


def test_pi_is_woken_when_resumed_after_a_kill(box):
    session, sent = mail_in_flight(box, "pi")
    box.sh("kill -9 $(ps -C pi -o pid=)")
    box.sees("pi", "EXITED")
    box.open("again", f"pi --session {session}", "ccmail.js")
    assert box.json(f"ccmail status {sent} --wait --timeout 60 --json")[0]["state"] == "seen"


def test_pi_replaces_a_dead_watcher_at_its_next_prompt(box):
    install(box, "pi")
    start(box, "pi")
    box.sh("kill -9 $(ps -C ccarm -o pid=)")
    until(lambda: not box.watchers(), "the watcher's end")
    box.type("pi", "hello again")
    assert box.send(box.reachable("pi"), "back", "--wait")["state"] == "seen"


@pytest.mark.parametrize("agent", ["pi", "opencode"])
def test_a_command_that_the_human_runs_starts_no_turn(box, agent):
    install(box, agent)
    session = start(box, agent)
    box.press(agent, "-l", "!")
    box.type(agent, "echo marker")
    until(lambda: "echo marker" in box.sh(f"ccread {session} --tools"), "the command in the transcript")
    box.sh(f"ccmail wait {session} --timeout 20")


@pytest.mark.parametrize(("agent", "clear"), [("gemini", "/clear"), ("copilot", "/clear"), ("pi", "/new")])
def test_names_and_mail_follow_a_cleared_conversation(box, agent, clear):
    install(box, agent)
    old = start(box, agent)
    settled(box, agent, old)
    box.sh(f"ccmail name reviewer --as {old}")
    box.type(agent, clear)
    until(lambda: "hello there" not in box.screen(agent), "an empty screen")
    early = box.send(old, "before the next prompt", "--force")["id"]
    box.type(agent, "hello again")
    new = box.reachable(agent, besides=[old])
    assert box.json(f"ccmail status {early} --wait --timeout 60 --json")[0]["state"] == "seen"
    settled(box, agent, new)
    sent = box.send("@reviewer", "by name", "--wait --timeout 60")
    assert (sent["to"], sent["state"]) == (new, "seen")
