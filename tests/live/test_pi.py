"""pi through its tree, forks, resumption, compaction and moved session folders."""

import pytest

from box import until
from checks import choose, discard_draft, listed, mail_read_by, prompt, reaches, rests, said, seen_once, turns
from test_agents import install, start


def go_to(box, words, *summary):
    """Moves in the tree to the one entry that has `words`."""
    box.type("pi", "/tree")
    choose(box, "pi", ("Type to search:", "-l", words), ("(1/1)", "Enter"), ("Summarize branch?", *summary, "Enter"))
    until(lambda: "ummariz" not in box.screen("pi"), "the move")


def test_pi_rewinds_and_returns_to_a_branch(box):
    install(box, "pi")
    session = start(box, "pi")
    box.sh(f"ccmail name lane --as {session}")
    prompt(box, "pi", session, "use flatfiles")
    reaches(box, "@lane", session, "on the first branch")
    prompt(box, "pi", session, box.script({"text": "zebra"}))

    go_to(box, "flatfiles", "Down")
    discard_draft(box, "pi", "use flatfiles")
    prompt(box, "pi", session, "use a database")
    reaches(box, "@lane", session, "on the second branch")
    assert said(box, session) == ["hello there", "(use flatfiles)", "(SCRIPT)", "use a database"]
    assert "on the first branch" not in box.shown("on the second branch")

    go_to(box, "zebra")
    prompt(box, "pi", session, "back again")
    assert said(box, session) == ["hello there", "use flatfiles", "SCRIPT", "(use a database)", "back again"]
    assert [turn.get("abandoned", False) for turn in turns(box, session) if turn["role"] == "peer"] == [False, True]
    assert listed(box) == {session}


def test_pi_forks_clones_and_resumes(box):
    install(box, "pi")
    parent = start(box, "pi")
    box.sh(f"ccmail name lane --as {parent}")
    box.type("pi", "/name zebra")
    reaches(box, "@lane", parent, "before the fork")
    prompt(box, "pi", parent, "left behind")

    box.type("pi", "/fork")
    choose(box, "pi", ("Fork from Message", "Enter"))
    box.sees("pi", "Forked to new session")
    discard_draft(box, "pi", "left behind")
    fork = box.reachable("pi", besides=[parent])
    waiting = box.send("@lane", "for the parent", "--force")
    prompt(box, "pi", fork, "in the fork")
    box.type("pi", "/name fork")
    reaches(box, fork, fork, "for the fork")
    assert said(box, fork) == ["hello there", "in the fork"]

    box.type("pi", "/clone")
    clone = box.reachable("pi", besides=[parent, fork])
    reaches(box, clone, clone, "for the clone")
    assert (waiting["to"], box.state(waiting), box.was_shown("for the parent")) == (parent, "queued", False)

    box.type("pi", "/resume")
    choose(box, "pi", ("Resume Session", "-l", '"left behind"'), ("› zebra", "Enter"))
    seen_once(box, waiting, "for the parent")
    assert mail_read_by(box, parent) == ["before the fork", "for the parent"]
    assert said(box, parent) == ["hello there", "left behind"]
    assert listed(box) == {parent, fork, clone}
    assert [row["id"] for row in box.sessions() if row["reach"] == "live"] == [parent]


def test_pi_compacts_by_hand_and_between_mail_and_its_reply(box):
    install(box, "pi")
    box.merge(".pi/agent/settings.json", compaction={"keepRecentTokens": 20})
    session = start(box, "pi")
    compactions = lambda: said(box, session, "notice").count("Conversation compacted")
    reaches(box, session, session, "before")
    box.type("pi", "/compact")
    until(lambda: compactions() == 1, "the compaction")
    reaches(box, session, session, "after")

    (box.dir / "full").touch()
    reaches(box, session, session, "kept beside the summary")
    assert [turn["role"] for turn in turns(box, session)[-3:]] == ["peer", "notice", "assistant"]
    assert (said(box, session), compactions(), listed(box)) == (["hello there"], 2, {session})


@pytest.mark.parametrize("moved_by", ["user", "project", "flag"])
def test_pi_is_read_wherever_its_sessions_are_moved(box, moved_by):
    install(box, "pi")
    if moved_by != "flag":
        box.merge({"user": ".pi/agent", "project": "proj/.pi"}[moved_by] + "/settings.json", sessionDir="~/moved")
    session = start(box, "pi", "--approve --session-dir ../moved" if moved_by == "flag" else "--approve")
    assert list(box.home.glob(f"moved/*_{session}.jsonl"))
    reaches(box, session, session, "found")
    assert "hello there" in box.sh(f"cd /; ccread {session}")


def test_pi_shows_a_skill_and_a_file_as_they_were_typed(box):
    install(box, "pi")
    box.open("pi", "pi @README summarise", "ccmail.js")
    session = box.reachable("pi")
    box.shown("scratch project")
    rests(box, session)
    prompt(box, "pi", session, "/skill:arm-inbox if need be")
    assert said(box, session) == ["@/home/dev/proj/README summarise", "/skill:arm-inbox if need be"]
