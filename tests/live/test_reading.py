"""Catching up on real agents' sessions: in pages, with their decisions, and through their lives."""

import json
import re

import pytest

from box import PROJECT, insist, until
from checks import OUTSIDER, said, turns
from test_agents import TERMINALS, install
from test_gemini import HELPER
from test_plugin import terminal
from test_speakers import HELP, Talk, call, started, started_claude

REPLIES = 150
LANE = "22222222-2222-4333-8444-555555555555"
# With these, no agent asks before it commits.
UNPROMPTED = {
    "codex": "--sandbox danger-full-access",
    "gemini": "--yolo",
    "qwen": "--yolo",
    "copilot": "--allow-all",
}


def start_talk(box, agent, flags=""):
    if agent == "claude":
        return started_claude(box)
    install(box, agent)
    return started(box, agent, flags)


def write_long_lane(box):
    records = [{"type": "custom-title", "customTitle": "Longlane"}]
    for number in range(REPLIES):
        for role, text in ("user", f"step {number}"), ("assistant", f"FINDING-{number:03} " + "all is well. " * 45):
            time = f"2026-07-29T06:{number // 60:02}:{number % 60:02}Z"
            records.append({"type": role, "timestamp": time, "cwd": PROJECT, "message": {"content": text}})
    box.write(f".claude/projects/-home-dev-proj/{LANE}.jsonl", "".join(json.dumps(one) + "\n" for one in records))


@pytest.mark.parametrize("agent", ["claude", "codex"])
def test_a_model_is_shown_each_of_150_long_replies_once(box, agent):
    """The model runs the first command of each prompt, and then only what the output tells it to."""
    if agent == "claude":
        # The commands run unasked by set-up's own rules.
        box.onboard_claude()
        box.sh("ccmail setup claude --yes")
        talk = Talk(box, terminal(box), "lane")
    else:
        talk = start_talk(box, agent)
    write_long_lane(box)

    def catch_up(command, last_words):
        prompt = box.script({"shell": command}) + " @@page on"
        talk.types(prompt)
        since_prompt = lambda: "\n".join(item["text"] for item in box.requests()[-1]).partition(prompt)[2]
        until(lambda: box.requests() and last_words in since_prompt(), f"the end of {command}", 180)
        box.idle(talk.target)
        return [int(number) for number in re.findall(r"FINDING-(\d+) (?:all is well\. ){44}", since_prompt())]

    assert catch_up("ccread --here Longlane --new", "FINDING-149") == list(range(REPLIES))
    assert catch_up("ccread --here Longlane --new", "nothing new") == []
    assert catch_up("ccread --here Longlane", "FINDING-149") == list(range(REPLIES))


def delegate(box, talk, agent):
    """Has a subagent report "report words" while its session waits."""
    task = box.script({"text": "report words"})
    match agent:
        case "claude":
            talk.asks(call("Agent", prompt=task, **HELP))
        case "codex":
            talk.asks(call("spawn_agent", "multi_agent_v1", message=task))
            talk.asks(call("wait_agent", "multi_agent_v1", targets=[talk.subagent()]))
        case "opencode" | "kilo":
            talk.asks(call("task", description="helper", subagent_type="general", prompt=task))
        case "gemini":
            task = box.script(call("complete_task", result="report words"))
            talk.asks(call("invoke_agent", agent_name="helper", prompt=task))
        case "copilot":
            talk.asks(call("task", prompt=task, agent_type="general-purpose", name="a", description="b", mode="sync"))
        case "qwen":
            talk.asks(call("agent", prompt=task, run_in_background=False, **HELP))


@pytest.mark.parametrize("agent", ["claude", *TERMINALS])
def test_a_sessions_branch_commit_mail_and_reports_are_read(box, agent):
    box.write(*HELPER)
    box.sh("git switch -qc feat/tor-60")
    talk = start_talk(box, agent, UNPROMPTED.get(agent, ""))
    talk.asks(
        {"shell": "git commit -q --allow-empty -m 'Add a cart'"},
        {"shell": f"ccsend {OUTSIDER} --force 'mail words'"},
    )
    [row] = box.json("ccread tor-60 --doing --json")
    assert (row["id"], row["branch"], row["prompt"]) == (talk.target, "feat/tor-60", talk.typed[-1])
    assert [(row["id"], row["relation"]) for row in box.json("ccread --commit HEAD --json")] == [(talk.target, "made")]
    sent = [(turn["to"], turn["text"]) for turn in turns(box, talk.target) if turn["role"] == "sent"]
    assert sent == [(OUTSIDER, "mail words")]
    if agent != "pi":
        delegate(box, talk, agent)
        until(lambda: said(box, talk.target, "peer"), "the report")
        [hit] = box.json("ccread --all --grep 'report words' --json")
        assert (hit["session"], hit["role"], hit["text"].split("\n")[-1]) == (talk.target, "peer", "report words")
        until(lambda: box.json(f"ccread {talk.target} --doing --json")[0]["subagents"] == [], "no running subagent")


@pytest.mark.parametrize("agent", ["claude", "opencode", "kilo", "gemini", "copilot", "qwen"])
def test_an_open_question_is_read_and_found(box, agent):
    talk = start_talk(box, agent)
    options = [{"label": label, "description": "a database"} for label in ("Postgres", "SQLite")]
    question = {"question": "Which ALBATROSS?", "header": "Store", "options": options}
    form = {"message": question["question"], "requestedSchema": {"properties": {"db": {"type": "string"}}}}
    step = {
        "claude": call("AskUserQuestion", questions=[question | {"multiSelect": False}]),
        "gemini": call("ask_user", questions=[question | {"type": "choice"}]),
        "copilot": call("ask_user", **form),
        "qwen": call("ask_user_question", questions=[question]),
    }.get(agent, call("question", questions=[question]))
    talk.types(box.script(step))
    until(lambda: "assistant: Which ALBATROSS?" in box.run("ccread --all --grep albatross").stdout, "the question")
    assert said(box, talk.target, "assistant")[-1].startswith("Which ALBATROSS?")


def test_claude_through_a_plan_a_clear_a_kept_worktree_and_a_fork(box):
    box.onboard_claude(permissions={"allow": ["Bash", "Write"]})
    box.sh("ccmail setup claude --yes")
    old = terminal(box, flags="--permission-mode default --worktree tor-55 --name Ingest")
    talk = Talk(box, old, "lane")
    talk.asks({"shell": "echo x > wip"}, call("EnterPlanMode"))
    path = re.search(r"/home/dev/\.claude/plans/[\w-]+\.md", box.shown("/.claude/plans/"))[0]
    talk.types(box.script(call("Write", file_path=path, content="No PELICAN."), call("ExitPlanMode"), {"text": "Go."}))
    box.sees("lane", "Would you like to proceed")
    until(lambda: "assistant: No PELICAN." in box.run("ccread --all --grep pelican").stdout, "the open plan")
    insist(lambda: box.press("lane", "2"), lambda: box.was_shown("approved your plan"), "the approval", patience=10)
    box.open("follower", "ccread Ingest --follow", "assistant: Go.")
    box.idle(old)

    box.type("lane", "/clear")
    new = box.reachable("claude", besides=[old])
    Talk(box, new, "lane").asks()
    box.sees("follower", f"goes on as {new}")
    until(lambda: box.screen("follower").count("assistant: answer 0") == 2, "the turn after /clear")
    box.idle(new)
    box.type("lane", "/exit")
    box.sees("lane", "Keep worktree")
    insist(lambda: box.press("lane", "Enter"), lambda: "EXITED" in box.screen("lane"), "the exit")
    until(lambda: box.status(new) == "stopped", "the exit")
    assert box.json("ccread tor-55 --last 1 --json")[0]["session"] == new

    script = box.script({"shell": "echo ON-$(git branch --show-current)"})
    box.sh(f"ccmail resume Ingest --prompt '{script}' -- --permission-mode default")
    assert box.was_shown("ON-worktree-tor-55")
    [fork] = box.json(f"claude -p --output-format json --resume {new} --fork-session 'one more'")
    assert box.json(f"ccmail checkpoint {fork['session_id']} --json")[0]["usage"]["output_tokens"] == 10


def test_claude_in_a_worktree_that_is_removed_before_anything_reads_it(box):
    box.onboard_claude()
    box.sh("ccmail setup claude --yes")
    box.sh("git worktree add -q ../lane && cd ../lane && claude -p 'the WOMBAT bug'")
    box.sh("git worktree remove ../lane")
    assert "WOMBAT" in box.sh("ccread --here --all --grep wombat")
