"""Qwen Code's inbound policy, and its sessions through rewind, compaction, /clear, resume, branches and subagents."""

import hashlib
import json
import re
import shlex

from box import PROJECT, until
from checks import (
    OUTSIDER,
    check_subagent,
    discard_draft,
    listed,
    mail_read_by,
    prompt,
    reaches,
    said,
    seen_once,
    subagent_sends_and_holds,
    switch_mode,
)
from test_agents import TERMINALS, install, start

SETTINGS = ".qwen/settings.json"
MODES = r".*(?=\(shift \+ tab)"
FOOTER = "git:(main)"
READY = TERMINALS["qwen"][1]


def named_session(box, flags="", prefix=""):
    session = start(box, "qwen", flags, prefix)
    box.sh(f"ccmail name reviewer --as {session}")
    return session


def opens_rewind(box):
    """Presses Esc twice, and says whether the second came within the client's one second.

    Sent together, the two would be one key. So the box itself looks for the hint, which is quicker than a test can.
    """
    escape, has_hint = "tmux send-keys -t qwen Escape", "tmux capture-pane -p -t qwen | grep -q 'Esc again'"
    box.catches_up("qwen")
    box.run(f"{escape}; timeout 5 sh -c {shlex.quote(f'until {has_hint}; do sleep 0.02; done')} && {escape}")
    box.catches_up("qwen")
    until(lambda: "Esc again" not in box.screen("qwen"), "the hint's end")
    return "Rewind Conversation" in box.screen("qwen")


def turn_ends(box, terminal):
    """The transcript shows a turn's end before its hooks have run. Until then the client refuses some commands."""
    until(lambda: "esc to cancel" not in box.screen(terminal), "the turn's end on the screen")


def command(box, terminal, text):
    """Types a command with an argument. While completions are open in place of the footer, Enter would take one."""
    name, argument = text.split()
    turn_ends(box, terminal)
    box.press(terminal, "-l", name)
    until(lambda: FOOTER not in box.screen(terminal), "the completions")
    box.press(terminal, "-l", f" {argument} ")
    until(lambda: all(part in box.screen(terminal) for part in (text, FOOTER)), "the completions' end")
    box.press(terminal, "Enter")


def held(box, session, body, why=""):
    """Sends mail that has to be held. If that is known at once, the sender is told `why`."""
    sent = box.run(f"ccsend {session} '{body}' --json")
    assert why in sent.stderr
    message = json.loads(sent.stdout)
    until(lambda: box.state(message) == "held", "the hold")
    assert not box.was_shown(body)
    return message


def released(box, message, body):
    """`ccmail status --wait` ends at once on held mail, so the release comes first."""
    until(lambda: box.state(message) != "held", "the release")
    seen_once(box, message, body)


def test_mail_is_held_while_a_session_may_act_unasked(box):
    install(box, "qwen")
    session = start(box, "qwen", "--yolo")
    first = held(box, session, "in yolo from the start", why="or yolo mode")
    assert "or yolo mode" in box.run("ccmail doctor").stdout
    box.write("diff", "from a file")
    prompt(box, "qwen", session, box.script({"shell": f"ccsend {OUTSIDER} --force --file /home/dev/diff"}))
    assert box.json("ccmail log --json")[-1]["to"] == OUTSIDER

    turn_ends(box, "qwen")
    switch_mode(box, "qwen", MODES, "Ask permissions")
    box.type("qwen", "carry on")
    released(box, first, "in yolo from the start")
    box.idle(session)

    # No hook reports this switch. The client holds the notice, and tells the watcher so.
    turn_ends(box, "qwen")
    switch_mode(box, "qwen", MODES, "YOLO")
    requests = len(box.requests())
    second = held(box, session, "after Shift+Tab")
    assert len(box.requests()) == requests
    command(box, "qwen", "/approval-mode default")
    released(box, second, "after Shift+Tab")
    box.idle(session)

    box.type("qwen", box.script({"shell": f"ccsend {OUTSIDER} --force --file /home/dev/diff"}))
    box.sees("qwen", "Yes, allow once")


def test_a_notice_that_outlasts_the_mode_brings_no_mail(box):
    install(box, "qwen")
    session = start(box, "qwen")
    box.type("qwen", box.script(box.long_call()))
    box.in_call()
    waiting = box.send(session, "announced before the switch")
    until(lambda: "was told that it has mail" in box.sh(f"ccmail status {waiting['id']}"), "the notice")
    # A heartbeat shows that the notice has gone out. The next would hold the mail before the session's command could.
    lease = box.home / f".claude/mailbox/{session}.armed"
    beat = lease.stat().st_mtime
    until(lambda: lease.stat().st_mtime > beat, "a heartbeat")
    box.sh(f"kill -STOP {json.loads(lease.read_text())['pid']}")
    switch_mode(box, "qwen", MODES, "YOLO")
    box.finish_call()
    until(lambda: box.state(waiting) != "queued", "the session's ccmail inbox")
    assert box.state(waiting) == "held" and not box.was_shown("announced before the switch")


def test_the_inbound_setting_decides(box):
    install(box, "qwen", "--accept-in-bypass")
    session = start(box, "qwen", "--yolo")
    reaches(box, session, session, "accepted in yolo")
    box.write(f"proj/{SETTINGS}", {"agents": {"crossSessionInbound": "hold"}})
    waiting = held(box, session, "held by the workspace", why="crossSessionInbound")
    box.write(f"proj/{SETTINGS}", {})
    released(box, waiting, "held by the workspace")
    box.write(f"proj/{SETTINGS}", {"agents": {"crossSessionInbound": "refuse"}})
    assert "refuse" in box.run(f"ccsend {session} never --wait --json").stdout
    assert not box.was_shown("| never")


def test_rewind_compaction_clear_resume_and_branch(box):
    install(box, "qwen")
    box.merge(SETTINGS, model={"name": "mock", "generationConfig": {"contextWindowSize": 128000}})
    # Only the client has the variable, so every check here rests on the path that the hook reports.
    moved = "QWEN_RUNTIME_DIR=/home/dev/moved"
    session = named_session(box, prefix=moved)
    reaches(box, "@reviewer", session, "before the rewind")

    prompt(box, "qwen", session, "a wrong turn")
    before = ["hello there", "(a wrong turn)"]
    turn_ends(box, "qwen")
    until(lambda: opens_rewind(box), "the list of turns")
    box.press("qwen", "Enter")
    box.sees("qwen", "Restore conversation")
    box.press("qwen", "Enter")
    box.sees("qwen", "Conversation rewound")
    discard_draft(box, "qwen", "a wrong turn")
    reaches(box, "@reviewer", session, "after the rewind")
    assert "a wrong turn" not in box.shown("| after the rewind")
    assert mail_read_by(box, session) == ["before the rewind", "after the rewind"]
    assert said(box, session) == before and listed(box) == {session}

    (box.dir / "full").touch()
    reaches(box, "@reviewer", session, "during the compaction")
    assert "| after the rewind" not in box.shown("| during the compaction")
    assert not box.was_shown("[redelivered")
    assert "Conversation compacted" in said(box, session, "notice")
    reaches(box, "@reviewer", session, "after the compaction")

    command(box, "qwen", "/rename Invoices")
    until(lambda: box.sessions()[0]["title"] == "Invoices", "the title")
    box.type("qwen", "/quit")
    until(lambda: not box.watchers(), "the watcher's end")
    waiting = box.send("@reviewer", "while it was stopped", "--force")

    box.open("branch", f"{moved} qwen --resume {session} --fork-session", READY)
    branch = box.reachable("qwen")
    reaches(box, branch, branch, "for the branch")
    assert not box.was_shown("while it was stopped")
    assert [row["id"] for row in box.json("ccread --json") if row["title"] == "Invoices"] == [session]

    box.open("again", f"{moved} ccmail resume {session}", READY)
    seen_once(box, waiting, "while it was stopped")
    box.idle(session)
    # The client copies only the turns that its model is still given.
    assert (said(box, session), said(box, branch), listed(box)) == (before, ["hello there"], {session, branch})

    turn_ends(box, "again")
    box.type("again", "/clear")
    cleared = box.reachable("qwen", besides=[session, branch])
    reaches(box, "@reviewer", cleared, "after /clear")
    reaches(box, session, cleared, "to the old id")
    command(box, "again", f"/resume {session}")
    box.reachable("qwen", besides=[cleared, branch])
    reaches(box, session, session, "after /resume")


def test_a_branch_leaves_names_and_mail_with_its_parent(box):
    install(box, "qwen")
    # While the client writes a command to its log of prompts, it marks itself busy, and then refuses /branch for
    # that reason. It keeps no such log if a folder is in the way.
    box.sh(f"mkdir -p ~/.qwen/tmp/{hashlib.sha256(PROJECT.encode()).hexdigest()}/logs.json")
    parent = named_session(box)
    turn_ends(box, "qwen")
    box.type("qwen", "/branch")
    branch = box.reachable("qwen", besides=[parent])
    waiting = box.send("@reviewer", "for the parent", "--force")
    reaches(box, branch, branch, "for the branch")
    assert (waiting["to"], box.state(waiting), box.was_shown("for the parent")) == (parent, "queued", False)
    assert (said(box, branch), listed(box)) == (["hello there"], {parent, branch})


def test_a_subagent_in_the_background(box):
    install(box, "qwen")
    settings = json.loads((box.home / SETTINGS).read_text())
    settings["permissions"]["allow"].append("Agent")
    box.write(SETTINGS, settings)
    session = named_session(box)
    task = {"description": "look around", "subagent_type": "general-purpose", "prompt": subagent_sends_and_holds(box)}
    typed = box.script({"tool": "agent", "input": task | {"run_in_background": True}})
    prompt(box, "qwen", session, typed)
    box.in_call()
    reaches(box, "@reviewer", session, "beside the subagent")
    box.finish_call()
    box.shown("<task-notification>")
    box.idle(session)
    reaches(box, "@reviewer", session, "after the subagent")
    check_subagent(box, session)
    assert said(box, session) == ["hello there", "SCRIPT"] and listed(box) == {session}


def test_the_hooks_filter_lets_no_form_of_a_send_past_it(box):
    install(box, "qwen")
    box.write(f"proj/{SETTINGS}", {"permissions": {"deny": ["Read(./key)"]}})
    box.write("proj/key", "secret")
    session = start(box, "qwen", "--yolo")
    forms = ("true && {}", "/home/rig/bin/{}", "A=1 env {}", "bash -c '{}'", "if true\nthen {}; fi", "echo $({})")
    sends = ({"shell": form.format("ccsend @human --file key")} for form in forms)
    prompt(box, "qwen", session, box.script(*sends, {"text": "all tried"}))
    results = [item["text"] for item in box.requests()[-1] if item["role"] == "tool"]
    assert ["so it is not mailed" in result for result in results] == [True] * len(forms)


def test_the_hooks_filter_spares_commands_that_it_could_not_stop(box):
    install(box, "qwen")
    hooks = json.loads((box.home / SETTINGS).read_text())["hooks"]
    for hook in hooks["PreToolUse"][0]["hooks"]:
        hook["command"] = "cat > $(mktemp -p ~ call.XXXXXX)"
    box.merge(SETTINGS, hooks=hooks)
    session = start(box, "qwen", "--yolo")
    spared = ["echo success", "ccmail inbox", "ccread --here"]
    judged = ["ccsend --list", f"ccmail inbox --as {OUTSIDER}", f"ccread --here --as={OUTSIDER}"]
    prompt(box, "qwen", session, box.script(*({"shell": line} for line in spared + judged), {"text": "all tried"}))
    assert {json.loads(path.read_text())["tool_input"]["command"] for path in box.home.glob("call.*")} == set(judged)


def test_a_command_that_both_filters_match_is_asked_about_once(box):
    install(box, "qwen")
    box.write(f"proj/{SETTINGS}", {"permissions": {"allow": ["Bash(ccsend *)"]}})
    session = start(box, "qwen")
    box.type("qwen", box.script({"shell": f"ccsend @human --as {OUTSIDER} hi"}, {"text": "it has run"}))
    box.sees("qwen", "acts as another session")
    box.press("qwen", "Enter")
    until(lambda: "it has run" in box.sh(f"ccread {session}"), "the turn's end")


def test_mail_is_read_and_answered_in_the_terminal_that_commands_get_by_default(box):
    install(box, "qwen")
    box.merge(SETTINGS, tools={"approvalMode": "default"})
    session = start(box, "qwen")
    box.write("proj/hold", "#!/bin/sh\ntty > terminal\n")
    (box.home / "proj/hold").chmod(0o755)
    prompt(box, "qwen", session, box.script({"shell": "./hold"}, {"text": "noted"}))
    assert box.sh("cat terminal").startswith("/dev/pts/")
    asked = box.send(session, "ready? @@reply YES", "--ask")
    [answer] = box.json(f"ccmail show {asked['answer_id']} --json")
    assert (answer["body"], answer["from"]["id"]) == ("YES", session)


def test_doctor_names_a_single_hook_that_is_turned_off(box):
    install(box, "qwen")
    keys = box.sh("qwen hooks list").replace("\\", "")
    for event in ("SessionStart", "PreToolUse"):
        box.sh("qwen hooks disable " + re.search(rf"v1:{event}:\S+:\w+", keys)[0].replace("*", "\\*"))
        [fix] = re.findall("qwen hooks enable .*", box.sh("ccmail doctor", code=1))
        assert "hook is turned off" not in box.run(f"{fix}; ccmail doctor").stdout
    hooks = json.loads((box.home / SETTINGS).read_text())["hooks"]
    hooks["Stop"][0]["hooks"][0]["enabled"] = False
    box.merge(SETTINGS, hooks=hooks)
    assert "Stop hook is turned off" in box.sh("ccmail doctor", code=1)
