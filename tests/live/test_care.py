"""Session care, with the real clients."""

import pytest

from box import until
from test_agents import TERMINALS, install, start

SESSION = "11111111-2222-4333-8444-555555555555"


@pytest.fixture(autouse=True)
def installed(box):
    box.onboard_claude(permissions={"allow": ["Bash(./hold)"]})
    box.sh("ccmail setup claude --yes")


def careful(box, script, code=0):
    """Runs a command, and asserts that every transcript still starts with the bytes that it had."""
    before = {path: path.read_bytes() for path in box.home.glob(".claude*/projects/**/*.jsonl")}
    out = box.sh(script, code=code)
    assert all(path.read_bytes().startswith(old) for path, old in before.items())
    return out


def strand(box, account):
    """A session whose worktree is deleted, in the default account or another."""
    prefix = f"CLAUDE_CONFIG_DIR=~/{account}" if account else ""
    if account:
        box.onboard_claude(account)
    box.sh(f"{prefix} claude -p --worktree lane --session-id {SESSION} 'remember MARMALADE'")
    box.sh("git worktree remove -f -f .claude/worktrees/lane || true; test ! -e .claude/worktrees/lane")


def has_history(box):
    return "remember MARMALADE" in box.shown("what was it")


@pytest.mark.parametrize("account", [None, ".claude-work"])
def test_resume_finds_the_account_and_the_main_checkout(box, account):
    strand(box, account)
    assert careful(box, f"cd / && ccmail resume {SESSION[:8]} --prompt 'what was it'") == "ok\n"
    assert has_history(box) and "what was it" in box.sh(f"ccread {SESSION}")


@pytest.mark.parametrize("account", [None, ".claude-work"])
def test_recover_makes_it_resumable_from_another_directory(box, account):
    strand(box, account)
    careful(box, f"mkdir ~/elsewhere && ccmail recover {SESSION[:8]} --into ~/elsewhere")
    careful(box, f"cd ~/elsewhere && claude -p --resume {SESSION} 'what was it'")
    assert has_history(box)
    assert box.json("ccread --json")[0]["cwd"] == "/home/dev/elsewhere"


@pytest.mark.parametrize("account", [None, ".claude-work"])
def test_converge_puts_it_in_the_main_checkouts_picker(box, account):
    if account:
        box.onboard_claude(account)
    box.claude(
        "first",
        "--permission-mode default --name Preserves" + ("" if account else " --worktree lane"),
        f"CLAUDE_CONFIG_DIR=~/{account}" if account else "",
    )
    box.type("first", "remember MARMALADE")
    until(lambda: "assistant: ok" in box.run("ccread Preserves").stdout, "the first turn")
    box.sh(f"kill -9 {box.registry()[0]['pid']}; git worktree remove -f -f .claude/worktrees/lane || true")
    assert "linked 1 session" in careful(box, "ccmail converge")
    box.open("picker", "claude --permission-mode default --resume", "Preserves")
    until(
        lambda: box.press("picker", "Enter") or "remember MARMALADE" in box.screen("picker"),
        "the resumed session",
    )
    box.type("picker", "what was it")
    assert has_history(box)


def test_a_rename_shows_in_the_client_and_in_the_list(box):
    session = box.claude("lane")["sessionId"]
    box.send(session, "hello", "--force --wait")
    careful(box, f"ccmail rename {session} 'Plan TOR-55'")
    box.send("TOR-55", "one more turn", "--wait")
    assert "Plan TOR-55" in box.sh("ccsend --list")
    box.sh(f"ccmail wait {session}")
    box.type("lane", "/rename Typed")
    until(lambda: box.registry()[0]["name"] == "Typed", "the client's own rename")
    careful(box, f"ccmail rename {session} 'Plan TOR-56'", code=3)
    box.type("lane", "/exit")
    box.sees("lane", "EXITED")

    careful(box, f"ccmail rename {session} 'Plan TOR-57'")
    box.open("picker", "claude --resume", "Plan TOR-57")
    assert "Plan TOR-57" in box.sh("ccsend --list")


def test_an_idle_session_is_adopted_and_a_busy_one_is_not(box):
    entry = box.claude("lane")
    session, adopt = (
        entry["sessionId"],
        f"ccmail adopt {entry['sessionId']} --allow-foreign-session --prompt 'what was it'",
    )
    box.type("lane", "remember MARMALADE " + box.script(box.long_call()))
    box.in_call()
    until(lambda: "./hold" in box.run(f"ccread {session} --tools").stdout, "the call's record")
    refused = box.run(adopt)
    assert refused.returncode == 1 and "status is busy" in refused.stderr and "./hold" in refused.stderr
    box.finish_call()
    box.sh(f"ccmail wait {session}")
    assert box.registry()[0]["pid"] == entry["pid"]

    box.open("here", f"ccmail adopt {session}", "[y/N]")
    box.press("here", "y", "Enter")
    box.sees("lane", "EXITED")
    box.sees("here", "remember MARMALADE")
    box.reachable("claude")
    box.send(session, "are you there", "--wait")
    box.sh(f"ccmail wait {session}")
    assert careful(box, adopt) == "ok\n"
    assert has_history(box) and [row["copies"] for row in box.json("ccread --json")] == [1]


def test_new_starts_a_session_under_the_printed_id(box):
    box.open("lane", "ccmail new --name lane --prompt 'first words'", "first words")
    [entry] = until(box.registry, "a registry entry")
    assert box.send("@lane", "welcome", "--force --wait")["to"] == entry["sessionId"]


@pytest.mark.parametrize("agent", TERMINALS)
def test_resume_and_checkpoint_serve_every_agent(box, agent):
    install(box, agent)
    session = start(box, agent, "--no-daemon" if agent == "codex" else "")
    assert "is running" in box.run(f"ccmail resume {session} --prompt hi").stderr
    box.type(agent, TERMINALS[agent][2])
    box.sh(f"until [ $(ccmail wait {session}) = stopped ]; do sleep 0.1; done")
    until(lambda: box.sessions()[0]["reach"] == "none", "senders being told")
    assert box.sh(f"cd / && ccmail resume {session} --prompt '-what was it'").strip().endswith("ok")
    assert "hello there" in box.shown("-what was it")
    assert "what was it" in box.sh(f"ccmail checkpoint {session} && ccread --commit $(git rev-parse HEAD)")
