"""Claude Code's conversations, as they move between branches, ids and processes."""

import pytest

from box import insist, until
from checks import OUTSIDER, discard_draft, listed, prompt, reaches, said
from test_plugin import BYPASS, installed, on_channel, terminal  # noqa: F401


def named_lane(box, flags="--permission-mode default"):
    session = terminal(box, flags=flags)
    box.sh(f"ccmail name lane --as {session}")
    prompt(box, "lane", session, "first words")
    return session


def test_rewind_and_subagents(box):
    session = named_lane(box)
    reaches(box, "@lane", session, "before")
    prompt(box, "lane", session, "second words")
    box.type("lane", "/rewind")
    box.sees("lane", "(current)")
    box.press("lane", "Up")
    box.sees("lane", "❯ second words\n    No code")
    box.press("lane", "Enter")
    box.sees("lane", "Restore conversation")
    box.press("lane", "Enter")
    box.sees("lane", "manual mode")
    discard_draft(box, "lane", "second words")
    reaches(box, "@lane", session, "after the rewind")
    assert said(box, session) == ["first words", "(second words)"]

    task = {"description": "helper", "prompt": box.script(box.long_call()), "subagent_type": "general-purpose"}
    typed = box.script({"tool": "Agent", "input": task})
    box.type("lane", typed)
    box.in_call()
    sent = box.send("@lane", "while a subagent runs")
    box.finish_call()
    box.sh(f"ccmail status {sent['id']} --wait")
    helper = box.json(f"ccread {session} --subagent --json")[0]["id"]
    assert "while a subagent" not in box.sh(f"ccread {session} --subagent {helper}")
    assert (listed(box), said(box, session)[2:]) == ({session}, ["SCRIPT"])


def test_branch_and_fork(box):
    first = named_lane(box)
    box.type("lane", "/branch")
    branch = on_channel(box, box.reachable("claude", besides=[first]))
    box.send("@lane", "for the original", code=1)
    waiting = box.send("@lane", "for the original", "--force")
    reaches(box, branch, branch, "for the branch")
    box.sh(f"ccmail name side --as {branch}")
    box.type("lane", "/fork try it")
    fork = on_channel(box, box.reachable("claude", besides=[first, branch]))
    box.idle(fork)
    reaches(box, fork, fork, "for the fork")
    reaches(box, "@side", branch, "by the branch's name")
    assert "for the fork" not in box.transcript(branch) and not box.was_shown("for the original")
    assert (listed(box), said(box, fork)[0]) == ({first, branch, fork}, "first words")
    box.type("lane", f"/resume {first}")
    assert box.json(f"ccmail status {waiting['id']} --wait --json")[0]["to"] == first


def to_background(box, old, way):
    box.type("lane", "/background") if way == "command" else box.press("lane", "Left")
    if box.channel != "socket":
        box.sees("lane", "Background anyway")
        insist(lambda: box.press("lane", "Enter"), lambda: "Background anyway" not in box.screen("lane"), "the choice")
    moved = lambda: next(row["continues_in"] for row in box.json("ccread --json") if row["id"] == old)
    return on_channel(box, until(moved, "the move"))


@pytest.mark.parametrize("way", ["command", "arrow key"])
def test_background(box, way):
    old = named_lane(box)
    question = box.send(OUTSIDER, "why?", f"--force --as {old}")["id"]
    unread = box.send("@lane", "@@skim\n" + "x\n" * 3000, "--wait")
    box.idle(old)
    new = to_background(box, old, way)
    until(lambda: f"[end of preview {unread['id']}]" in box.transcript(new), "unseen mail following")
    assert said(box, new) == ["first words"]
    box.idle(new)
    reaches(box, "@lane", new, "by name")
    assert box.send(old, "a reply", f"--re {question} --wait")["to"] == new
    assert [row["id"] for row in box.sessions() if row["status"] != "stopped" and row["agent"]] == [new]
    assert new in box.run(f"ccmail resume {old} --dry-run").stderr


def test_a_session_that_bypasses_permissions_still_holds_in_the_background(box):
    old = named_lane(box, BYPASS)
    new = to_background(box, old, "command")
    assert said(box, new) == ["first words"]
    assert box.send(new, "unwanted", "--wait", code=4)["state"] == "held"
