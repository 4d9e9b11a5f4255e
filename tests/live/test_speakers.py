"""Every way in which a turn starts, in each agent. Only what a person typed is `human`, and the rest is still shown.

Three ways are left out, since their records are those of a typed prompt: pi's `sendUserMessage`, a plain part from a
plugin of opencode or Kilo, and a Copilot extension's `send` with no `source`.
"""

import re
from contextlib import suppress

import pytest

from box import json_lines, until
from checks import choose, rests, said, warnings
from test_agents import TERMINALS, configure, install, start
from test_gemini import HELPER
from test_plugin import terminal
from test_qwen import turn_ends

PEER, NOTICE = {"peer"}, {"notice"}
# A subagent's report, or a plugin's message, can fairly be read as another agent's or as the client's.
EITHER = PEER | NOTICE

# Each of the user's hooks and plugins acts once, when it finds its file.
STOP = """cat >/dev/null; rm ~/nudge 2>/dev/null && echo '{"decision": "block", "reason": "hook words"}'; true"""
STOP_HOOK = [{"hooks": [{"type": "command", "command": STOP}]}]
REWAKE = "rm ~/rewake 2>/dev/null || exit 0; echo rewake words >&2; exit 2"
WHEN_NUDGED = """import { existsSync, rmSync } from "node:fs";
const isNudged = () => existsSync("/home/dev/nudge") && !rmSync("/home/dev/nudge");
"""
PI_EXTENSION = """export default (pi) => pi.on("agent_settled", () => {
  if (isNudged()) pi.sendMessage({ customType: "mine", content: "hook words", display: true }, { triggerTurn: true });
});
"""
OPENCODE_PLUGIN = """export const Mine = async ({ client }) => ({
  event: async ({ event }) => {
    if (event.type !== "session.idle" || !isNudged()) return;
    const parts = [{ type: "text", text: "hook words", synthetic: true }];
    await client.session.promptAsync({ path: { id: event.properties.sessionID }, body: { parts } });
  },
});
"""
COPILOT_EXTENSION = """import { joinSession } from "@github/copilot-sdk/extension";
const session = await joinSession({
  commands: [{ name: "relay", handler: () => session.send({ prompt: "peer words", source: "agent-other" }) }],
});
"""
EVERY_MINUTE = {"cron": "* * * * *", "recurring": False}
HELP = {"description": "helper", "subagent_type": "general-purpose"}


def call(tool, namespace=None, **arguments):
    return {"tool": tool, "namespace": namespace, "input": arguments}


class Talk:
    """A conversation as it is played: what was typed into it, and what else its model was given."""

    def __init__(self, box, target, terminal=None, typed=()):
        self.box, self.target, self.terminal, self.typed, self.others = box, target, terminal, list(typed), {}

    def read(self):
        ran = self.box.run(f"ccread {self.target} --json")
        return json_lines(ran.stdout), warnings(ran)

    def types(self, text):
        self.box.type(self.terminal, text)
        self.typed.append(text)

    def asks(self, *steps):
        """Types a prompt, and waits until the model has taken `steps` and answered."""
        answer = f"answer {len(self.typed)}"
        self.types(self.box.script(*steps, {"text": answer}))
        until(lambda: any(turn["text"] == answer for turn in self.read()[0]), f"{answer!r} in {self.target}")

    def hears(self, roles, words, given=None):
        """Waits until the model is given `words`, or `given` where that differs. They must be read in one of `roles`."""
        self.box.shown(given or words, timeout=90)
        self.others[words] = roles
        return self

    def types_while_busy(self, queue_key=None):
        """Enter steers the running turn. Some clients have another key, which queues a turn."""
        self.types(self.box.script(self.box.long_call()))
        self.box.in_call()
        self.types("steering words")
        if queue_key:
            self.box.press(self.terminal, "-l", "queued words")
            self.box.sees(self.terminal, "queued words")
            self.box.press(self.terminal, queue_key)
            self.typed.append("queued words")
        self.box.finish_call()
        self.box.shown(self.typed[-1])

    def nudges_hook(self):
        self.box.write("nudge", "")
        self.asks()

    def outlasts(self, step):
        """`step` starts the long call in the background, which ends after the turn has."""
        self.asks(step)
        self.box.in_call()
        self.box.finish_call()

    def gets_mail(self):
        rests(self.box, self.target)
        self.box.send(self.target, "mail words", "--wait")
        self.hears(PEER, "mail words")
        rests(self.box, self.target)

    def subagent(self):
        """The id of its one subagent."""
        [row] = until(lambda: json_lines(self.box.run(f"ccread {self.target} --subagent --json").stdout), "a subagent")
        return row["id"]

    def under(self, subagent):
        return Talk(self.box, f"{self.target} --subagent {subagent}")

    def faults(self):
        turns, warning = self.read()
        faults = [warning] if warning else []
        if (human := [turn["text"] for turn in turns if turn["role"] == "human"]) != self.typed:
            faults.append(f"typed {self.typed}, but human {[text[:60] for text in human]}")
        for words, roles in self.others.items():
            found = {turn["role"] for turn in turns if words in turn["text"]} - {"assistant"}
            if not found or found - roles:
                faults.append(f"{words!r} is {sorted(found) or 'not shown'}, and should be in {sorted(roles)}")
        return [f"ccread {self.target}: {fault}" for fault in faults]


def check(*talks):
    """Names every misreading at once. A client may write a record a little after its model was given it."""
    faults = lambda: "\n".join(fault for talk in talks for fault in talk.faults())
    with suppress(AssertionError):
        until(lambda: not faults(), "a right reading", timeout=5)
    if found := faults():
        pytest.fail(found)


def started(box, agent, flags="", prefix=""):
    session = start(box, agent, flags, prefix)
    rests(box, session)
    return Talk(box, session, agent, ["hello there"])


def started_claude(box, **settings):
    box.onboard_claude(permissions={"allow": ["Bash", "Monitor"]}, **settings)
    box.sh("ccmail setup claude --yes")
    return Talk(box, terminal(box, flags="--permission-mode default --name lead"), "lane")


def message(to, words):
    return call("SendMessage", to=to, message=words, summary="a note")


def test_claude(box):
    box.write(".claude/commands/check.md", "Check $ARGUMENTS\n")
    rewake = {"type": "command", "command": REWAKE, "asyncRewake": True, "rewakeSummary": "a late hook"}
    talk = started_claude(box, hooks={"Stop": [*STOP_HOOK, {"hooks": [rewake]}]})
    talk.asks(*(call("CronCreate", prompt=words, **EVERY_MINUTE) for words in ("cron words", "/check the build")))
    talk.types_while_busy()
    talk.gets_mail()
    talk.nudges_hook()
    talk.hears(NOTICE, "hook words")
    box.write("rewake", "")
    talk.asks()
    talk.hears(NOTICE, "a late hook", given="rewake words")
    talk.outlasts(box.long_call() | {"background": True})
    talk.hears(NOTICE, 'Background command "./hold" completed')
    talk.outlasts(call("Monitor", command="./hold; echo monitor words", description="watch", timeout_ms=60_000))
    talk.hears(NOTICE, "monitor words")

    task = box.script(box.long_call(), message("main", "child words"))
    talk.outlasts(call("Agent", prompt=task, **HELP))
    talk.hears(PEER, "child words").hears(EITHER, 'Agent "helper" finished')
    helper = talk.subagent()
    talk.asks(message(helper, "parent words"))
    subagent = talk.under(helper).hears(PEER, task).hears(PEER, "parent words", given="working:\nparent words")

    Talk(box, terminal(box, "other"), "other").asks(message("lead", "peer words"))
    talk.hears(PEER, "peer words", given="peer words\n</cross-session-message>")
    talk.hears(NOTICE, "cron words").hears(NOTICE, "the build", given="Check the build")
    box.idle(talk.target)
    talk.types("/goal " + box.script({"text": "the goal is met"}))
    box.sees("lane", "the goal is met")
    check(talk, subagent)


@pytest.mark.parametrize("mode", ["tmux", "in-process"])
def test_a_claude_team(box, mode):
    lead = started_claude(box, env={"CLAUDE_CODE_EXPERIMENTAL_AGENT_TEAMS": "1"}, teammateMode=mode)
    task = box.script(message("team-lead", "mate words"))
    lead.asks(call("Agent", prompt=task, name="tester", team_name="crew", **HELP))
    lead.hears(PEER, "mate words", given="mate words\n</teammate-message>").hears(EITHER, "idle_notification")
    lead.asks(message("tester", "lead words"))
    mate = Talk(box, box.reachable("claude", besides=[lead.target])) if mode == "tmux" else lead.under(lead.subagent())
    check(lead, mate.hears(PEER, task).hears(PEER, "lead words", given="lead words\n</teammate-message>"))


def test_codex(box):
    box.write(".codex/hooks.json", {"hooks": {"Stop": STOP_HOOK}})
    install(box, "codex")
    talk = started(box, "codex")
    talk.types_while_busy("Tab")
    talk.gets_mail()
    talk.nudges_hook()
    talk.hears(NOTICE, "hook words")
    box.sh(f"codex queue --thread {talk.target} --message 'peer words'")
    talk.hears(PEER, "peer words")

    task = box.script({"text": "report words"})
    talk.asks(call("spawn_agent", "multi_agent_v1", message=task))
    helper = talk.subagent()
    talk.asks(call("wait_agent", "multi_agent_v1", targets=[helper]))
    talk.asks(call("send_input", "multi_agent_v1", target=helper, message="parent words"))
    talk.hears(EITHER, "report words", given="<subagent_notification>")
    subagents = [each.hears(PEER, task).hears(PEER, "parent words") for each in (talk.under(helper), Talk(box, helper))]

    def delegate(tool, **arguments):
        talk.types(box.script(call(tool, "mcp__codex_tui", **arguments)))
        choose(box, "codex", (f'run tool "{tool}"', "Enter"))
        thread = Talk(box, box.reachable("codex", besides=[talk.target]))
        box.shown(f"<input>{arguments['prompt']}")
        box.idle(talk.target)
        return thread

    thread = delegate("create_thread", prompt="founding words").hears(PEER, "founding words")
    delegate("send_message_to_thread", threadId=thread.target, prompt="thread words")
    thread.hears(PEER, "thread words")

    talk.types("/goal " + box.script(call("update_goal", "goals", status="complete")))
    talk.hears(NOTICE, "Continue working toward the active thread goal")
    check(talk, thread, *subagents)
    # The client hands its model the typed objective in the form that mail has.
    assert "SCRIPT" not in said(box, talk.target, "peer")


def test_codex_with_its_second_kind_of_subagents(box):
    install(box, "codex")
    box.sh("codex features enable multi_agent_v2")
    talk = started(box, "codex")
    spawn = call("spawn_agent", "collaboration", task_name="helper", fork_turns="none", message="a task")
    talk.asks(spawn, call("wait_agent", "collaboration"))
    talk.hears(EITHER, "FINAL_ANSWER", given="FINAL_ANSWER\nTask name: /root")
    # The task's own words are recorded as encrypted.
    subagents = talk.under(talk.subagent()), Talk(box, talk.subagent())
    check(talk, *(each.hears(PEER, "NEW_TASK\nTask name: /root/helper") for each in subagents))


def test_pi(box):
    box.write(".pi/agent/extensions/mine.js", WHEN_NUDGED + PI_EXTENSION)
    install(box, "pi")
    talk = started(box, "pi")
    talk.types_while_busy("M-Enter")
    talk.gets_mail()
    talk.nudges_hook()
    check(talk.hears(EITHER, "hook words"))


@pytest.mark.parametrize("agent", ["opencode", "kilo"])
def test_opencode(box, agent):
    box.write(f".config/{agent}/plugins/mine.js", WHEN_NUDGED + OPENCODE_PLUGIN)
    install(box, agent)
    talk = started(box, agent, prefix=f"{agent.upper()}_EXPERIMENTAL_BACKGROUND_SUBAGENTS=true")
    talk.types_while_busy()
    talk.gets_mail()
    talk.nudges_hook()
    talk.hears(EITHER, "hook words")

    task = box.script(box.long_call(), {"text": "report words"})
    talk.outlasts(call("task", description="helper", subagent_type="general", background=True, prompt=task))
    talk.hears(EITHER, "report words")
    subagents = [each.hears(PEER, task) for each in (talk.under(talk.subagent()), Talk(box, talk.subagent()))]

    if agent == "kilo":
        talk.asks(call("schedule_wakeup", prompt="cron words", delay="10s"))
        talk.hears(NOTICE, "cron words", given="[scheduled wakeup] cron words")
        box.idle(talk.target)
        talk.types("/goal " + box.script(call("goal_report", status="complete", reason="met")))
        talk.hears(NOTICE, "Continue working toward this session goal")
    check(talk, *subagents)


def test_gemini(box):
    box.write(*HELPER)
    configure(box, "gemini")
    box.merge(".gemini/settings.json", hooks={"AfterAgent": STOP_HOOK})
    box.sh("ccmail setup gemini --yes --gemini-idle-wake")
    talk = started(box, "gemini", "--yolo")
    talk.types_while_busy()
    talk.gets_mail()
    talk.nudges_hook()
    talk.hears(NOTICE, "hook words")
    box.idle(talk.target)
    talk.outlasts({"shell": "./hold; echo background words", "background": True})
    talk.hears(NOTICE, "background words")
    box.idle(talk.target)

    # The client joins all that arrives during a call into one message.
    early = {"shell": "until [ -e go ]; do sleep 0.1; done; echo early words", "background": True}
    talk.types(box.script(early, box.long_call()))
    box.in_call()
    talk.types("typed before it")
    box.sees("gemini", "2 Background process")
    box.write("proj/go", "")
    box.sees("gemini", "1 Background process")
    talk.types("typed after it")
    box.finish_call()
    talk.hears(NOTICE, "early words")
    box.idle(talk.target)

    task = box.script(call("complete_task", result="done"))
    talk.asks(call("invoke_agent", agent_name="helper", prompt=task))
    check(talk, talk.under(talk.subagent()).hears(PEER, task))


def test_copilot(box):
    box.write(".copilot/hooks/mine.json", {"version": 1, "hooks": {"agentStop": [{"type": "command", "bash": STOP}]}})
    box.write(".copilot/extensions/mine/extension.mjs", COPILOT_EXTENSION)
    install(box, "copilot")
    talk = started(box, "copilot", "--experimental --allow-all --max-autopilot-continues 1")
    box.type("copilot", "/after 10s cron words")
    talk.types_while_busy("C-q")
    talk.gets_mail()
    talk.nudges_hook()
    talk.hears(NOTICE, "hook words")
    talk.hears(NOTICE, "cron words")
    box.idle(talk.target)
    box.type("copilot", "/relay")
    talk.hears(PEER, "peer words")
    talk.outlasts(box.long_call() | {"background": True, "input": {"description": "the long one"}})
    talk.hears(NOTICE, 'Shell command "the long one"')

    task = box.script(box.long_call())
    agent = {"agent_type": "general-purpose", "name": "helper", "description": "help", "mode": "background"}
    talk.outlasts(call("task", prompt=task, **agent))
    talk.hears(EITHER, 'Agent "helper" (general-purpose) has finished')
    helper = re.search(r"agent_id: ([0-9a-f-]{36})", box.shown("agent_id: "))[1]
    talk.asks(call("write_agent", agent_id=helper, message="parent words"))
    subagent = talk.under(helper).hears(PEER, task).hears(PEER, "parent words")

    box.idle(talk.target)
    talk.types("/autopilot " + box.script())
    check(talk.hears(NOTICE, "You have not yet marked the task as complete"), subagent)


def test_qwen(box):
    def deferred(tool, **arguments):
        return call("tool_call", name=tool, arguments=arguments)

    configure(box, "qwen")
    box.merge(".qwen/settings.json", hooks={"Stop": STOP_HOOK}, experimental={"agentTeam": True})
    box.sh("ccmail setup qwen --yes --accept-in-bypass")
    talk = started(box, "qwen", "--yolo")
    search = call("tool_search", query="select:cron_create,monitor,send_message")
    talk.asks(search, deferred("cron_create", prompt="cron words", **EVERY_MINUTE))
    talk.types_while_busy("C-q")
    talk.gets_mail()
    # The client keeps no record of the hook's words.
    talk.nudges_hook()
    box.shown("hook words")
    talk.outlasts(box.long_call() | {"background": True})
    talk.hears(NOTICE, 'Shell command "./hold" completed')
    talk.outlasts(deferred("monitor", command="./hold; echo monitor words", description="watch"))
    talk.hears(NOTICE, "monitor words", given="<result>monitor words")

    task = box.script(box.long_call(), {"text": "report words"})
    talk.outlasts(call("agent", prompt=task, run_in_background=True, **HELP))
    talk.hears(EITHER, "report words")
    talk.asks(deferred("send_message", task_id=talk.subagent(), message="parent words"))
    subagent = talk.under(talk.subagent()).hears(PEER, task).hears(PEER, "parent words")

    [entry] = box.json("cat ~/.qwen/sessions/*.json | tr -d '\\n'; echo")
    box.open("other", "qwen --yolo", TERMINALS["qwen"][1])
    box.type("other", box.script(search, deferred("send_message", to=entry["name"], message="peer words")))
    talk.hears(PEER, "peer words", given="peer words\n</cross_session_message>")

    # A teammate has no transcript.
    task = box.script(call("send_message", to="leader", message="mate words"))
    talk.asks(call("team_create", team_name="crew"), call("agent", prompt=task, name="tester", **HELP))
    talk.hears(PEER, "mate words", given="mate words\n</teammate_message>")

    talk.hears(NOTICE, "cron words")
    turn_ends(box, "qwen")
    talk.types("/goal " + box.script(call("update_goal", status="complete", reason="met")))
    check(talk.hears(NOTICE, "Continue working on the active Goal"), subagent)
