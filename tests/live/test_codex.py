"""Codex's conversations, as they move between files and threads."""

from box import until
from checks import OUTSIDER, discard_draft, listed, prompt, reaches, said
from test_agents import install, start


def named_thread(box):
    install(box, "codex")
    session = start(box, "codex")
    box.sh(f"ccmail name lane --as {session}")
    reaches(box, "@lane", session, "before")
    return session


def test_rewind_and_resume(box):
    session = named_thread(box)
    for words in ("second words", "third words"):
        prompt(box, "codex", session, words)
        box.press("codex", "Escape")
        box.sees("codex", "esc again")
        box.press("codex", "Escape")
        box.sees("codex", "Browsing transcript")
        box.press("codex", "Enter")
        until(lambda: said(box, session)[-1].startswith("("), "the rewind")
        discard_draft(box, "codex", words)
        reaches(box, "@lane", session, f"after {words}")
    assert (listed(box), said(box, session)) == ({session}, ["hello there", "(second words)", "(third words)"])

    box.type("codex", "/quit")
    box.sees("codex", "EXITED")
    sent = box.send("@lane", "while stopped", "--force")
    box.open("again", f"codex resume {session}", "Ask Codex")
    prompt(box, "again", session, "back")
    box.sh(f"ccmail status {sent['id']} --wait")
    reaches(box, "@lane", session, "after the resume")
    assert (listed(box), box.shown("| after the resume").count("| while stopped")) == ({session}, 1)


def test_fork_side_chat_and_background(box):
    first = named_thread(box)
    box.type("codex", "/fork")
    box.sees("codex", "Where should")
    box.press("codex", "Enter")
    [fork] = until(lambda: listed(box) - {first}, "the fork")
    prompt(box, "codex", fork, "forked words")
    reaches(box, box.reachable("codex", besides=[first]), fork, "for the fork")
    # The original goes on in the daemon, with no window of its own.
    reaches(box, "@lane", first, "for the original")
    assert "for the original" not in box.sh(f"ccread {fork}")
    assert (said(box, first), said(box, fork)) == (["hello there"], ["hello there", "forked words"])
    box.type("codex", "/side aside")
    side = box.reachable("codex", besides=[first, fork])
    box.idle(side)
    reaches(box, side, side, "for the side chat")
    assert said(box, side) == ["hello there", "forked words", "aside"]


def test_a_subagent_acts_as_its_session(box):
    session = named_thread(box)
    task = box.script({"shell": f"ccsend {OUTSIDER} --force from the subagent"})
    typed = box.script({"tool": "spawn_agent", "namespace": "multi_agent_v1", "input": {"message": task}})
    prompt(box, "codex", session, typed)
    [message] = until(lambda: [line for line in box.json("ccmail log --json") if line["to"] == OUTSIDER], "its mail")
    assert (message["from"]["id"], listed(box)) == (session, {session})
    helper = box.json(f"ccread {session} --subagent --json")[0]["id"]
    assert f"peer: {task}" in box.sh(f"ccread {session} --subagent {helper}")
    reaches(box, "@lane", session, "after")
    assert said(box, session) == ["hello there", "SCRIPT"]
