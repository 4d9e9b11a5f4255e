"""What a real agent's command prints is seen once, wherever it went, and mail follows the agent's upsets."""

import pytest

import test_agents
import test_plugin
from box import insist, until
from checks import cancel, prompt, reaches, rests, seen_once
from test_codex import named_thread

AGENTS = ["claude", *test_agents.TERMINALS]
ASK = "ccsend @human --ask 'Drop it?'"
# Each waits for no prompt of the human's.
UNASKED = {"gemini": "--yolo", "qwen": "--yolo", "claude": "--permission-mode default --allowedTools Bash"}


def start(box, agent):
    """Starts an agent in a terminal of its own name."""
    box.write(".config/ccmail/config.toml", "redeliver_after = 3\n")
    if agent == "claude":
        test_plugin.set_up(box)
        return test_plugin.terminal(box, agent, UNASKED[agent])
    test_agents.install(box, agent, "--gemini-idle-wake --accept-in-bypass")
    return test_agents.start(box, agent, UNASKED.get(agent, ""))


def ask(box, agent, session, step):
    """Has the model run `step`, and returns its question."""
    rests(box, session)
    questions = lambda: [line["id"] for line in box.json("ccmail log --json") if line["to"] == "human"]
    before = len(questions())
    box.type(agent, box.script(step, {"text": "I have asked"}))
    return until(lambda: questions()[before:], "the question")[0]


def answer(box, session, question, words):
    """Answers, and returns how often the model is shown that, once it has its receipt."""
    [sent] = box.json(f"ccsend --re {question} --json '{words}'")
    until(lambda: box.state(sent) == "seen", f"the receipt of {words!r}")
    rests(box, session)
    return box.shown(words).count(words)


@pytest.mark.parametrize("agent", AGENTS)
def test_an_answer_reaches_the_model_once_wherever_its_command_printed_it(box, agent):
    session = start(box, agent)
    for words, command in (
        ("plainly so", ASK),
        ("with no label", f"{ASK} 2>/dev/null"),
        ("after a redirection", f"{ASK} >answer.txt"),
        ("after a cut", f"{ASK} | cut -c1-5"),
    ):
        assert answer(box, session, ask(box, agent, session, {"shell": command}), words) == 1, command

    in_background = {
        "codex": {"shell": ASK, "input": {"yield_time_ms": 500}},
        **{name: {"shell": f"nohup {ASK} >answer.txt 2>&1 &"} for name in ("pi", "opencode", "kilo")},
    }
    question = ask(box, agent, session, in_background.get(agent, {"shell": ASK, "background": True}))
    box.idle(session)
    # A client may itself pass on what a background command has printed, in a form that is no receipt.
    assert answer(box, session, question, "from the background") in (1, 2)

    question = ask(box, agent, session, {"shell": ASK})
    # Copilot CLI has two ways to cancel, and `test_states.py` plays the other.
    cancel(box, agent, session, ["Escape"] * 2 if agent == "copilot" else None)
    assert answer(box, session, question, "after an interruption") == 1


def test_with_no_watcher_a_hook_announces_what_was_printed_to_nobody(box):
    test_agents.install(box, "gemini", flags="")
    session = test_agents.start(box, "gemini", "--yolo", reach="next-turn")
    box.type("gemini", box.script({"shell": f"{ASK} >answer.txt"}, {"text": "I have asked"}))
    [question] = until(lambda: box.json("ccmail log --json"), "the question")
    [sent] = box.json(f"ccsend --re {question['id']} --json 'keep it'")
    box.sees("gemini", "I have asked")
    box.idle(session)
    box.type("gemini", "anything new")
    until(lambda: box.state(sent) == "seen", "the receipt")


@pytest.mark.parametrize("agent", ["claude", "codex"])
def test_a_watcher_in_a_background_shell_displaces_nothing(box, agent):
    session = start(box, agent)
    piped = {"shell": "ccarm 2>&1 | tee arm.log", "background": agent == "claude"}
    box.type(agent, box.script(piped, {"shell": "(sleep 1; exec ccarm) >left.log 2>&1 &"}, {"text": "armed now"}))
    for log in ("arm.log", "left.log")[: 2 if agent == "claude" else 1]:
        until(lambda log=log: "nothing is needed" in box.run(f"cat {log}").stdout, f"the refusal in {log}")
    rests(box, session)
    reaches(box, session, session, "the measurement was wrong")


def test_mail_that_the_users_prompt_hook_blocks_ends_unconfirmed(box):
    blocking = {"type": "command", "command": "grep -q password && exit 2; exit 0"}
    box.merge(".claude/settings.json", hooks={"UserPromptSubmit": [{"hooks": [blocking]}]})
    sent = box.send(start(box, "claude"), "rename the password column")
    until(lambda: box.state(sent) == "unconfirmed", "giving up")
    assert not box.was_shown("password column")


def test_a_client_whose_dialog_keeps_mail_queued_is_not_idle(box):
    """An idle client's queue is taken for discarded, so one that waits must say so."""
    session = start(box, "claude")
    prompt(box, "claude", session, "first words")
    for command in ("/config", "/model", "/help"):
        box.type("claude", command)
        until(lambda: box.status(session) == "waiting", f"the dialog of {command}")
        sent = box.send(session, f"during {command}")
        until(lambda body=f"during {command}": body in box.transcript(session), "the queueing")
        assert (box.status(session), box.state(sent)) == ("waiting", "handed")
        insist(lambda: box.press("claude", "Escape"), lambda: box.status(session) != "waiting", "the dialog's end")
        seen_once(box, sent, f"during {command}")


@pytest.mark.parametrize("flags", ["", "--no-daemon"])
def test_a_name_follows_codexs_clear_and_not_another_window(box, flags):
    test_agents.install(box, "codex")
    old = test_agents.start(box, "codex", flags)
    box.sh(f"ccmail name lane --as {old}")
    box.open("other", f"codex {flags}", "Ask Codex")
    box.type("other", "other work")
    other = box.reachable("codex", besides=[old])
    box.sh(f"ccmail name bystander --as {other}")
    box.type("codex", "/clear")
    until(lambda: box.status(old) == "stopped", "the unloading")
    box.type("codex", "hello again")
    new = box.reachable("codex", besides=[old, other])
    reaches(box, "@lane", new, "for the window")
    reaches(box, old, new, "for the old id")
    reaches(box, "@bystander", other, "for the other")


def test_an_idle_codex_window_gets_mail_after_its_daemon_has_restarted(box):
    session = named_thread(box)
    for restart in ("first", "second"):
        box.sh("codex app-server daemon restart")
        until(lambda: box.status(session) == "idle" and len(box.watchers()) == 1, "the window's return")
        rests(box, session)
        reaches(box, "@lane", session, f"after the {restart} restart")
    prompt(box, "codex", session, "still here")
    until(lambda: len(box.watchers()) == 1, "one watcher")
