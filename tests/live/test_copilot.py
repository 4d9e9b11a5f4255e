"""Copilot CLI through rewinds, forks, sessions in the background, compaction, subagents and its dialogs."""

from box import until
from checks import choose, discard_draft, listed, mail_read_by, prompt, reaches, rests, said, seen_once
from test_agents import install, start


def started(box):
    install(box, "copilot")
    session = start(box, "copilot")
    rests(box, session)
    box.sh(f"ccmail name lane --as {session}")
    return session


def switch(box, command, known, has_switched):
    """Opens another session in the same process, and returns it once its first prompt has armed it."""
    folders = lambda: {path.name for path in box.home.glob(".copilot/session-state/*-*-*-*-*")} - set(known)
    box.type("copilot", command)
    [session] = until(folders, "another session")
    until(lambda: has_switched(box.screen("copilot")), "the switch")
    box.type("copilot", f"after {command[1:]}")
    box.shown(f"after {command[1:]}")
    rests(box, session)
    return session


def test_copilot_rewinds_compacts_moves_and_resumes(box):
    session = started(box)
    reaches(box, "@lane", session, "before")
    prompt(box, "copilot", session, "a mistake")
    box.type("copilot", "/rewind")
    choose(box, "copilot", ("Rewind to a previous", "Enter"), ("Conversation only", "Enter"))
    box.sees("copilot", "Rewound the")
    discard_draft(box, "copilot", "a mistake")
    reaches(box, "@lane", session, "after the rewind")
    assert said(box, session) == ["hello there"]

    box.type("copilot", "/compact")
    until(lambda: "Conversation compacted" in said(box, session, "notice"), "the compaction")
    reaches(box, "@lane", session, "after the compaction")

    box.write("proj/sub/README", "")
    box.type("copilot", "/cwd sub")
    until(lambda: box.json("ccread --json")[0]["cwd"].endswith("/sub"), "the new directory")
    # Copilot drops keys until it has finished moving, which a turn outlasts.
    reaches(box, "@lane", session, "after the move")

    box.type("copilot", "/exit")
    box.sees("copilot", "EXITED")
    until(lambda: not box.watchers(), "the watcher's end")
    waiting = box.send("@lane", "while it was stopped", "--force")
    box.open("again", f"COPILOT_ALLOW_ALL=true copilot --resume={session}", "/ commands")
    box.type("again", "back again")
    seen_once(box, waiting, "while it was stopped")
    upsets = ["after the rewind", "after the compaction", "after the move"]
    assert mail_read_by(box, session) == ["before", *upsets, "while it was stopped"]
    assert (said(box, session), listed(box)) == (["hello there", "back again"], {session})


def test_copilot_keeps_sessions_in_the_background_apart(box):
    parent = started(box)
    fork = switch(box, "/fork", [parent], lambda screen: "Forked from" in screen and "/tasks" not in screen)
    reaches(box, "@lane", parent, "for the parent")
    reaches(box, fork, fork, "for the fork")

    box.sh(f"ccmail name side --as {fork}")
    new = switch(box, "/new", [parent, fork], lambda screen: "Started a new session" in screen)
    for address, session in [("@side", fork), (new, new)]:
        answer = box.send(address, "who? @@reply ME", "--ask --timeout 60")["answer_id"]
        assert box.json(f"ccmail show {answer} --json")[0]["from"]["id"] == session
        rests(box, session)

    box.sh(f"ccmail name front --as {new}")
    cleared = switch(box, "/clear", [parent, fork, new], lambda screen: "Started a fresh session" in screen)
    reaches(box, "@front", cleared, "after the clear")
    reaches(box, "@lane", parent, "still the parent")
    assert {row["id"] for row in box.sessions() if row["reach"] == "live"} == {parent, fork, cleared}
    assert mail_read_by(box, parent) == ["for the parent", "still the parent"]
    assert mail_read_by(box, fork) == ["for the fork", "who? @@reply ME"]
    assert said(box, fork) == ["hello there", "after fork"]

    box.type("copilot", f"/resume {parent}")
    box.sees("copilot", "hello there")
    prompt(box, "copilot", parent, "back again")
    reaches(box, "@front", cleared, "now in the background")
    assert listed(box) == {parent, fork, new, cleared}


def test_a_copilot_subagent_is_no_session_and_takes_no_mail(box):
    session = started(box)
    steps = box.script({"shell": "true"}, box.long_call(), {"shell": "ccmail inbox"})
    task = {"agent_type": "general-purpose", "name": "helper", "description": "help", "prompt": steps}
    box.type("copilot", box.script({"tool": "task", "input": task}))
    box.in_call()
    assert [(row["id"], row["reach"]) for row in box.sessions()] == [(session, "live")]
    sent = box.send("@lane", "for the session")
    box.finish_call()
    seen_once(box, sent, "for the session")
    assert all("hello there" in str(request) for request in box.requests() if "for the session" in str(request))
    assert (said(box, session), listed(box)) == (["hello there", "SCRIPT"], {session})


def test_copilot_compacts_by_itself_around_mail(box):
    session = started(box)
    box.type("copilot", box.script(box.long_call() | {"full": True}))
    box.in_call()
    sent = box.send(session, "mind the gap")
    box.finish_call()
    until(lambda: "Conversation compacted" in said(box, session, "notice"), "the compaction")
    seen_once(box, sent, "mind the gap")


def test_what_the_human_tells_a_copilot_dialog_is_the_humans(box):
    box.open("copilot", "copilot", "Do you trust")
    choose(box, "copilot", ("Do you trust", "Enter"))
    box.sees("copilot", "/ commands")
    form = {"message": "Which database?", "requestedSchema": {"properties": {"db": {"type": "string"}}}}
    box.type("copilot", box.script({"shell": "touch x"}, {"tool": "ask_user", "input": form}, {"text": "all done"}))
    choose(box, "copilot", ("Do you want to run", "3"), ("❯ 3.", "-l", "use y instead"), ("use y instead", "Enter"))
    choose(box, "copilot", ("Copilot needs information", "-l", "Postgres"), ("Postgres", "Enter"))
    [session] = until(lambda: listed(box), "the transcript")
    until(lambda: "all done" in said(box, session, "assistant"), "the turn's end")
    assert said(box, session) == ["SCRIPT", "use y instead", "Which database? Postgres"]
