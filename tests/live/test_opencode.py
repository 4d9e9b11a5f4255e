"""opencode and Kilo through undo, fork, compaction, resume, subagents and work in the background."""

import json
import sqlite3
from contextlib import closing

import pytest

from box import PROJECT, until
from checks import (
    check_subagent,
    discard_draft,
    listed,
    prompt,
    reaches,
    said,
    seen_once,
    subagent_sends_and_holds,
)
from test_agents import CONFIGS, install, start

pytestmark = pytest.mark.parametrize("agent", ["opencode", "kilo"])


def named_session(box, agent, prefix):
    install(box, agent)
    session = start(box, agent, prefix=prefix)
    box.sh(f"ccmail name reviewer --as {session}")
    return session


def test_undo_compaction_fork_and_resume(box, agent):
    # Only the client has the variable, so every check here rests on the path that the plugin reports.
    moved = f"{agent.upper()}_DB=/home/dev/moved.sqlite"
    session = named_session(box, agent, moved)
    reaches(box, "@reviewer", session, "before the undo")

    prompt(box, agent, session, "a wrong turn")
    box.type(agent, "/undo")
    until(lambda: said(box, session) == ["hello there", "(a wrong turn)"], "the undone turns")
    box.sees(agent, "reverted")
    discard_draft(box, agent, "a wrong turn")
    waiting = box.send("@reviewer", "after the undo")
    assert box.json(f"ccmail status {waiting['id']} --wait --timeout 3 --json", code=4)[0]["state"] == "queued"
    assert said(box, session) == ["hello there", "(a wrong turn)"]
    # The client deletes the undone rows at its next prompt.
    box.type(agent, "a better turn")
    seen_once(box, waiting, "after the undo")
    given = box.shown("| after the undo")
    assert given.count("| before the undo") == 1 and "a wrong turn" not in given
    before = ["hello there", "a better turn"]
    assert said(box, session) == before

    box.type(agent, "/compact")
    until(lambda: "Conversation compacted" in said(box, session, "notice"), "the compaction")
    box.sh(f"ccmail wait {session}")
    reaches(box, "@reviewer", session, "after the compaction")
    assert said(box, session) == before and listed(box) == {session}

    box.type(agent, "/fork")
    box.sees(agent, "Full session")
    box.press(agent, "Enter")
    [fork] = until(lambda: listed(box) - {session}, "the fork")
    until(lambda: "Full session" not in box.screen(agent) and "fork #1" in box.screen(agent), "the fork on the screen")
    prompt(box, agent, fork, "in the fork")
    assert box.reachable(agent, besides=[session]) == fork
    reaches(box, "@reviewer", session, "for the parent")
    reaches(box, fork, fork, "for the fork")
    assert "for the parent" not in box.shown("| for the fork")
    assert (said(box, session), said(box, fork)) == (before, [*before, "in the fork"])

    box.type(agent, "/exit")
    until(lambda: not box.watchers(), "the watchers' end")
    waiting = box.send("@reviewer", "while it was stopped", "--force")
    box.open("again", f"{moved} ccmail resume {session}", "ctrl+p", 180)
    box.sees("again", "mail from another")
    box.type("again", "back again")
    seen_once(box, waiting, "while it was stopped")
    box.idle(session)
    reaches(box, "@reviewer", session, "after the resume")
    assert said(box, session) == [*before, "back again"] and listed(box) == {session, fork}


def test_mail_edits_nothing_that_the_user_may_have_ruled_out_with_tab(box, agent):
    session = named_session(box, agent, "")
    edit = box.script({"tool": "write", "input": {"filePath": f"{PROJECT}/edited", "content": "x"}})
    box.press(agent, "Tab")
    box.send(session, edit, "--wait")
    box.shown("nothing was edited")
    assert not (box.home / "proj/edited").exists()
    box.idle(session)
    box.sh(f"ccmail setup {agent} --accept-in-bypass --yes")
    box.send(session, edit)
    until((box.home / "proj/edited").exists, "the edit")


def test_mail_keeps_the_reasoning_variant(box, agent):
    install(box, agent)
    settings = f".config/{agent}/{agent}.json"
    provider = CONFIGS[agent][settings]["provider"]["mock"] | {"models": {"mock": {"reasoning": True}}}
    box.merge(settings, provider={"mock": provider})
    session = start(box, agent)
    box.press(agent, "C-t")
    prompt(box, agent, session, "think")
    box.send(session, "plain", "--wait")
    with closing(sqlite3.connect(f"file:{box.home}/.local/share/{agent}/{agent}.db?mode=ro", uri=True)) as database:
        messages = [json.loads(data) for (data,) in database.execute("select data from message order by time_created")]
    _, chosen, mails = (message["model"].get("variant") for message in messages if message["role"] == "user")
    assert chosen and mails == chosen


def test_subagents_and_the_background(box, agent):
    session = named_session(box, agent, f"{agent.upper()}_EXPERIMENTAL_BACKGROUND_SUBAGENTS=true")
    task = {"description": "look around", "subagent_type": "general"}

    first = box.script({"tool": "task", "input": task | {"prompt": subagent_sends_and_holds(box)}})
    box.type(agent, first)
    box.in_call()
    during = box.send("@reviewer", "during the subagent")
    assert listed(box) == {session} and len(box.watchers()) == 1
    box.finish_call()
    seen_once(box, during, "during the subagent")
    box.idle(session)
    check_subagent(box, session)

    second = box.script({"tool": "task", "input": task | {"prompt": box.script(box.long_call()), "background": True}})
    prompt(box, agent, session, second)
    box.in_call()
    reaches(box, "@reviewer", session, "beside the background task")

    # After /new the session goes on out of sight, and its background task reports to it there.
    box.type(agent, "/new")
    box.sees(agent, "Ask anything")
    replies = len(said(box, session, "assistant"))
    box.finish_call()
    until(lambda: len(said(box, session, "assistant")) > replies, "the background task's report")
    box.idle(session)
    reaches(box, "@reviewer", session, "out of sight")
    assert said(box, session) == ["hello there", "SCRIPT", "SCRIPT"] and listed(box) == {session}
