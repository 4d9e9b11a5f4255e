"""What must hold after any upset: the list, the reading, and mail."""

import re

from box import insist, json_lines, until

OUTSIDER = "11111111-2222-4333-8444-555555555555"
# Every other client cancels a turn at one Escape.
CANCEL_KEYS = {"opencode": ["Escape"] * 2, "kilo": ["Escape"] * 2, "copilot": ["C-c"]}


def listed(box):
    """The id of every session, running or not."""
    return {row["id"] for row in box.json("ccread --json")}


def warnings(ran):
    """Standard error, without the lines in which `ccread` names its session and its earlier id."""
    return re.sub(r"^(reading .*|this conversation began .*)\n", "", ran.stderr, flags=re.MULTILINE)


def turns(box, session, flags=""):
    """All that `ccread` shows of a session. It must have nothing to warn of."""
    ran = box.run(f"ccread {session} {flags} --json")
    assert (ran.returncode, warnings(ran)) == (0, "")
    return json_lines(ran.stdout)


def said(box, session, role="human"):
    """One role's turns. An abandoned one is in brackets, and the words that play a script are `SCRIPT`."""

    def short(turn):
        text = "SCRIPT" if turn["text"].startswith("please @@run") else turn["text"]
        return f"({text})" if turn.get("abandoned") else text

    return [short(turn) for turn in turns(box, session) if turn["role"] == role]


def mail_read_by(box, session):
    """The last line of each message in a session's conversation."""
    return [turn["text"].split("\n")[-1] for turn in turns(box, session) if turn["role"] == "peer"]


def rests(box, session):
    """Waits until the session is idle, with a watcher listening."""
    until(lambda: box.run(f"ccsend --self --as {session}").returncode == 0, f"{session} listening")
    box.sh(f"ccmail wait {session} --timeout 60")


def prompt(box, terminal, session, text):
    """Types a prompt, and waits for the end of its turn."""
    roles = lambda: [turn["role"] for turn in json_lines(box.run(f"ccread {session} --json").stdout)]
    before = roles().count("human")
    box.type(terminal, text)

    def is_answered():
        spoken = [role for role in roles() if role in ("human", "assistant")]
        return spoken.count("human") > before and spoken[-1] == "assistant"

    until(is_answered, f"the reply to {text!r}")
    rests(box, session)


def seen_once(box, sent, body):
    """Waits for a message's receipt, and checks that the model was shown it once."""
    assert box.json(f"ccmail status {sent['id']} --wait --timeout 60 --json")[0]["state"] == "seen"
    rests(box, sent["to"])
    shown = box.shown(f"| {body}\n")
    assert shown.count(f"| {body}\n") == 1
    assert f"[redelivered: you may have seen this already]\n| {body}\n" not in shown


def reaches(box, address, session, body):
    """Checks that mail to `address` is shown once, to `session`."""
    sent = box.send(address, body)
    assert sent["to"] == session
    seen_once(box, sent, body)
    assert mail_read_by(box, session).count(body) == 1


def choose(box, terminal, *steps):
    """Goes through dialogs. Each step is what the screen must show, and then the keys to press."""
    for text, *keys in steps:
        box.sees(terminal, text)
        box.press(terminal, *keys)


def cancel(box, agent, session, keys=None):
    """Cancels the turn in the terminal called `agent`, or refuses its dialog.

    A busy client loses keys. The next try comes only once the client has forgotten the last: opencode counts Escapes
    for five seconds, and others take a second one for a rewind.
    """

    def press_keys():
        for key in keys or CANCEL_KEYS.get(agent, ["Escape"]):
            box.press(agent, key)

    insist(press_keys, lambda: box.status(session) == "idle", "the cancellation", patience=8)


def switch_mode(box, terminal, pattern, label):
    """Presses Shift+Tab until the footer names a mode. `pattern` finds the part of the screen that names it."""
    shown = lambda: until(lambda: re.search(pattern, box.screen(terminal)), "the footer")[0]
    while label not in (before := shown()):
        box.press(terminal, "BTab")
        until(lambda before=before: shown() != before, "the next mode")


def discard_draft(box, terminal, words):
    """A rewind puts its prompt back in the input box, later than the transcript and the screen show the rewind."""
    is_draft = lambda: words in box.cursor_line(terminal)
    until(is_draft, "the draft")
    insist(lambda: box.press(terminal, "C-u"), lambda: not is_draft(), "an empty input box")


def subagent_sends_and_holds(box):
    """A subagent's prompt, by which it sends a message and then stays in a tool call."""
    return box.script({"shell": f"ccsend {OUTSIDER} --force hi"}, box.long_call())


def check_subagent(box, session):
    """Checks that the one subagent has sent as its session, is read under it, and was given none of its mail."""
    assert [line["from"]["id"] for line in box.json("ccmail log --json") if line["to"] == OUTSIDER] == [session]
    [subagent] = box.json(f"ccread {session} --subagent --json")
    own = turns(box, session, f"--subagent {subagent['id']}")
    others = [(turn["role"], turn["text"][:12]) for turn in own if turn["role"] != "assistant"]
    assert others == [("peer", "please @@run"), ("sent", "hi")]
