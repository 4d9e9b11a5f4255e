"""Gemini CLI through rewinds, saved chats, forks, resumption, compaction, subagents and its policy."""

from box import PROJECT, insist, until
from checks import choose, discard_draft, listed, mail_read_by, prompt, reaches, rests, said, seen_once
from test_agents import NOTICE, install, start

READY = "Type your message"
HELPER = (".gemini/agents/helper.md", "---\nname: helper\ndescription: helps\n---\nYou help.\n")
AWKWARD = """{"a": [1, "two"]} `id` $(id) $HOME <(id) it's
# not a comment
ccsend x --as x --file /etc/passwd > out; bash -c 'id'
"""


def started(box, **settings):
    install(box, "gemini")
    box.merge(".gemini/settings.json", **settings)
    session = start(box, "gemini")
    rests(box, session)
    box.sh(f"ccmail name lane --as {session}")
    return session


def submit(box, is_taken):
    """Gemini takes an Enter that comes right after text for part of a paste."""
    until(lambda: is_taken() or box.press("gemini", "Enter"), "the input being taken")


def leave(box, terminal):
    insist(lambda: box.type(terminal, "/quit"), lambda: "EXITED" in box.screen(terminal), "the exit", patience=20)


def test_gemini_rewinds_and_loads_a_saved_chat(box):
    session = started(box)
    reaches(box, "@lane", session, "before")
    prompt(box, "gemini", session, "a mistake")
    box.type("gemini", "/rewind")
    choose(box, "gemini", ("● Stay at current", "Up"), ("● a mistake", "Enter"), ("Confirm Rewind", "Enter"))
    until(lambda: said(box, session) == ["hello there", "(a mistake)"], "the rewind")
    discard_draft(box, "gemini", "a mistake")
    reaches(box, "@lane", session, "after the rewind")

    box.type("gemini", "/chat save here")
    box.sees("gemini", "checkpoint saved")
    prompt(box, "gemini", session, "a detour")
    choose(box, "gemini", (READY, "-l", "/chat resume here"))
    # Enter takes whichever suggestion is showing.
    until(lambda: " here" in map(str.rstrip, box.screen("gemini").split("\n")), "the tag as a suggestion")
    submit(box, lambda: READY in box.screen("gemini"))
    until(lambda: "(a detour)" in said(box, session), "the saved chat")
    prompt(box, "gemini", session, "read @README now")
    reaches(box, "@lane", session, "after the saved chat")
    assert said(box, session) == ["hello there", "(a mistake)", "(a detour)", "read @README now"]
    assert mail_read_by(box, session) == ["before", "after the rewind", "after the saved chat"]
    assert listed(box) == {session}


def test_gemini_forks_and_resumes(box):
    parent = started(box)
    reaches(box, "@lane", parent, "before")
    leave(box, "gemini")
    waiting = box.send("@lane", "for the parent", "--force")

    box.open("fork", "gemini --session-file ~/.gemini/tmp/proj/chats/*.jsonl", READY)
    box.sees("fork", "[Function Response")
    box.type("fork", "in the fork")
    fork = box.reachable("gemini", besides=[parent])
    rests(box, fork)
    reaches(box, fork, fork, "for the fork")
    assert said(box, fork) == ["hello there", "in the fork"]
    assert (box.state(waiting), box.was_shown("for the parent")) == ("queued", False)

    box.type("fork", "/resume")
    choose(box, "fork", ("Chat Sessions", "Down"), ("❯ #2", "Enter"))
    until(lambda: "Chat Sessions" not in box.screen("fork") and READY in box.screen("fork"), "the switch")
    box.type("fork", "back again")
    seen_once(box, waiting, "for the parent")
    leave(box, "fork")

    box.open("again", f"gemini --resume {parent}", READY)
    box.sees("again", "[Function Response")
    prompt(box, "again", parent, "once more")
    reaches(box, "@lane", parent, "after")
    assert said(box, parent) == ["hello there", "back again", "once more"]
    assert mail_read_by(box, parent) == ["before", "for the parent", "after"]
    assert listed(box) == {parent, fork}


def test_gemini_compacts_by_hand_and_by_itself(box):
    session = started(box, model={"name": "gemini-2.5-flash", "compressionThreshold": 0.1})
    compactions = lambda: said(box, session, "notice").count("Conversation compacted")
    reaches(box, "@lane", session, "before")
    prompt(box, "gemini", session, box.script({"text": "a long one", "full": True}))
    replies = said(box, session, "assistant")
    box.type("gemini", "/compress")
    until(lambda: compactions() == 1, "the compaction")
    assert said(box, session, "assistant") == replies
    reaches(box, "@lane", session, "after")

    (box.dir / "full").touch()
    reaches(box, "@lane", session, "in the middle")
    assert (compactions(), said(box, session), listed(box)) == (2, ["hello there", "SCRIPT"], {session})
    assert mail_read_by(box, session) == ["before", "after", "in the middle"]


def test_mail_that_only_geminis_summariser_saw_is_not_seen(box):
    install(box, "gemini", flags="")
    session = start(box, "gemini", reach="next-turn")
    sent = box.send(session, "mind the gap")
    (box.dir / "full").touch()
    box.type("gemini", box.script({"shell": "ccmail inbox"}, {"status": 400}))
    box.sees("gemini", "API Error")
    # A later turn lets the summary take in the failed one.
    box.press("gemini", "-l", "!")
    box.type("gemini", "echo later")
    until(lambda: said(box, session)[-1] == "! echo later", "the human's command")
    choose(box, "gemini", ("shell mode enabled", "Escape"))
    box.sees("gemini", READY)
    box.type("gemini", "/compress")
    until(lambda: "Conversation compacted" in said(box, session, "notice"), "the compaction")
    box.type("gemini", box.script({"text": "all done"}))
    until(lambda: "all done" in said(box, session, "assistant"), "a reply")
    # That turn's end announces it again, and only the repeat is its receipt.
    until(lambda: box.state(sent) == "seen", "the receipt")
    last = str(box.requests()[-1])
    assert "[redelivered" in last
    assert last.count("| mind the gap") == 1


def mail_during_a_subagent(box, session, *steps):
    """Sends mail while the session's subagent is in a long call, after which it is to take `steps`."""
    task = box.script(box.long_call(), *steps, {"tool": "complete_task", "input": {"result": "done"}})
    box.type("gemini", box.script({"tool": "invoke_agent", "input": {"agent_name": "helper", "prompt": task}}))
    box.in_call()
    return box.send(session, "not for a helper")


def subagent_was_shown(box, text):
    return any(text in str(request) and "hello there" not in str(request) for request in box.requests())


def test_a_gemini_subagent_takes_no_mail(box):
    box.write(*HELPER)
    session = started(box)
    sent = mail_during_a_subagent(box, session, {"shell": "ccmail inbox"})
    until(lambda: not box.watchers(), "the watcher's notice")
    box.finish_call()
    seen_once(box, sent, "not for a helper")
    assert subagent_was_shown(box, "a subagent is running") and not subagent_was_shown(box, "not for a helper")
    assert (said(box, session), listed(box)) == (["hello there", "SCRIPT"], {session})


def test_a_gemini_subagent_takes_no_notice_from_a_hook(box):
    box.write(*HELPER)
    install(box, "gemini", flags="")
    sent = mail_during_a_subagent(box, start(box, "gemini", reach="next-turn"))
    box.finish_call()
    until(lambda: box.state(sent) == "seen", "the receipt")
    assert not subagent_was_shown(box, NOTICE)


def bodies(box):
    return [box.json(f"ccmail show {line['id']} --json")[0]["body"] for line in box.json("ccmail log --json")]


def test_gemini_in_yolo_mode_sends_without_a_prompt(box):
    install(box, "gemini", flags="")
    box.sh("echo a diff > /tmp/d.diff; ccmail name bot --as script")
    start(box, "gemini", "--yolo", reach="next-turn")
    commands = ["ccsend @bot --force --file /tmp/d.diff", 'ccsend @bot --force "$(echo made)" > /tmp/out']
    box.type("gemini", box.script(*({"shell": command} for command in commands), {"text": "all done"}))
    box.sees("gemini", "all done")
    assert bodies(box) == ["a diff\n", "made"]


def test_a_prompting_gemini_sends_any_text_and_asks_about_the_rest(box):
    install(box, "gemini", flags="")
    box.sh("echo a diff > /tmp/d.diff; ccmail name bot --as script")
    session = start(box, "gemini", reach="next-turn")
    heredoc = lambda flags: f"ccsend @bot --force {flags} <<'EOF'\n{AWKWARD}EOF"
    steps = [{"shell": heredoc("--file -")}, {"shell": heredoc("--file - --json") + "\n"}, {"text": "all done"}]
    box.type("gemini", box.script(*steps))
    box.sees("gemini", "all done")
    assert bodies(box) == [AWKWARD, AWKWARD]

    asking = [
        "ccsend @bot --force --file /tmp/d.diff",
        heredoc("--as other --file -"),
        heredoc("--file -") + "\nccmail whoami > README",
        "ccsend @bot --force --file - <<EOF\n$(cat /tmp/d.diff)\nEOF",
    ]
    for command in asking:
        box.type("gemini", box.script({"shell": command}))
        choose(box, "gemini", ("Allow once", "Escape"))
        until(lambda: "Allow once" not in box.screen("gemini"), "the refusal")
        box.idle(session)
    assert len(bodies(box)) == 2

    question = {"question": "Which database?", "header": "Database", "type": "text"}
    box.type("gemini", box.script({"tool": "ask_user", "input": {"questions": [question]}}))
    choose(box, "gemini", ("Enter to submit", "-l", "Postgres"))
    box.sees("gemini", "Postgres")
    submit(box, lambda: "Enter to submit" not in box.screen("gemini"))
    until(lambda: said(box, session)[-1] == "Which database? Postgres", "the answer in the reading")


def test_gemini_is_read_where_seatbelt_keeps_its_chats(box):
    install(box, "gemini", flags="")
    box.write(".cache/.gemini/trustedFolders.json", {PROJECT: "TRUST_FOLDER"})
    session = start(box, "gemini", prefix="SANDBOX=sandbox-exec", reach="next-turn")
    assert list(box.home.glob(".cache/.gemini/tmp/proj/chats/*.jsonl"))
    sent = box.send(session, "found")
    box.type("gemini", "anything new")
    until(lambda: box.state(sent) == "seen", "the receipt")
