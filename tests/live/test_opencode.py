"""opencode and Kilo through undo, fork, compaction, resume, subagents and work in the background."""

import pytest

from box import until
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
from test_agents import install, start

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
    reaches(box, "@reviewer", session, "after the undo")
    given = box.shown("| after the undo")
    assert given.count("| before the undo") == 1 and "a wrong turn" not in given
    # The client deletes the undone rows at its next prompt, which the notice was.
    before = ["hello there"]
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
    assert (said(box, session), said(box, fork)) == (before, ["hello there", "in the fork"])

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
