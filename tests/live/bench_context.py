"""What each operation costs the real Claude Code's model, in requests and in characters added to its context.

Usage: tests/live/run bench_context.py -n0

It is no part of the suite. Each row has a machine of its own, on which one session sends and the others receive.
A figure is the growth of a session's whole request, so it includes the client's wrappers and the model's own calls.
The sender's figures are those beyond a turn that calls no tool, and a recipient's are summed over all recipients.
"""

import tempfile
from contextlib import closing, contextmanager

from box import Box, json_lines, until
from checks import prompt, rests
from test_plugin import terminal

SHORT = "PR 14 is merged"
LOG = "".join(f"{number:05} compiling one more of the crates in this workspace ...... ok\n" for number in range(1024))
LOG = LOG[: 64 << 10]
CALL = {"shell": "echo worked"}


@contextmanager
def machine(is_set_up=True):
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as directory, closing(Box(directory)) as box:
        box.onboard_claude()
        box.write("proj/build.log", LOG)
        if is_set_up:
            box.sh("ccmail setup claude --yes")
        yield box


def sizes(box, session):
    path = box.dir / "sizes.jsonl"
    return [line["size"] for line in json_lines(path.read_text() if path.exists() else "") if session in line["from"]]


def used(box, sessions):
    """The requests so far, and the size of the latest, each summed over `sessions`."""
    each = [sizes(box, session) for session in sessions]
    return sum(map(len, each)), sum(own[-1] for own in each)


def less(first, second):
    return tuple(a - b for a, b in zip(first, second, strict=True))


def start_up():
    def first_request(is_set_up):
        with machine(is_set_up) as box:
            session = terminal(box) if is_set_up else box.claude("lane")["sessionId"]
            box.type("lane", "hello")
            until(lambda: sizes(box, session), "the first request")
            return used(box, [session])

    return less(first_request(True), first_request(False)), None


def exchange(*steps, recipients=("api",), quiet=False, seen=SHORT):
    """The cost to the recipients, and to the sender, of a turn in which @lead plays `steps`."""
    with machine() as box:
        sessions = {name: terminal(box, name, f"--permission-mode default --name {name}") for name in recipients}
        lead = terminal(box, "lead", "--permission-mode default --name lead")
        for name, session in (sessions | {"lead": lead}).items():
            box.sh(f"ccmail name {name} --as {session}")
            prompt(box, name, session, "hello")

        def cost(turn, of):
            before = used(box, of)
            turn()
            return less(used(box, of), before)

        def work():
            for name, session in sessions.items():
                prompt(box, name, session, box.script(CALL))

        def send():
            nonlocal sender
            turn = lambda *steps: cost(lambda: prompt(box, "lead", lead, box.script(*steps)), [lead])
            plain = turn()
            sender = less(turn(*steps), plain)
            if quiet:
                work()
            for session in sessions.values():
                until(lambda session=session: seen in box.transcript(session), "the message's arrival")
                rests(box, session)

        sender, plain = None, cost(work, sessions.values()) if quiet else (0, 0)
        return less(cost(send, sessions.values()), plain), sender


def notice():
    with machine() as box:
        api, lead = terminal(box, "api"), terminal(box, "lead")
        box.sh(f"ccmail name api --as {api}")
        prompt(box, "lead", lead, box.script({"shell": "ccmail watch @api"}))
        before = used(box, [lead])
        prompt(box, "api", api, box.script({"text": SHORT}))
        box.shown("| done: @api")
        rests(box, lead)
        return less(used(box, [lead]), before), None


def ccsend(arguments, **options):
    return exchange({"shell": f"ccsend {arguments}"}, **options)


def send_message(text, seen):
    """The tool is deferred. Loading it, once a session, is not counted."""
    return exchange({"tool": "SendMessage", "input": {"to": "api", "message": text}}, seen=seen)


THREE = ("api", "web", "db")
ROWS = {
    "Start-up": start_up,
    "Short message, to an idle session": lambda: ccsend(f'@api "{SHORT}"'),
    "The same by Claude Code's `SendMessage`": lambda: send_message(SHORT, SHORT),
    "Short message, `--no-wake`": lambda: ccsend(f'@api --no-wake "{SHORT}"', quiet=True),
    "Notice from `ccmail watch`": notice,
    "64 KB log as the body, read to its end": lambda: ccsend("@api --file build.log", seen="00500 compiling"),
    "64 KB log by `--attach`, unopened": lambda: ccsend(f'@api --attach build.log "{SHORT}"'),
    "64 KB log by Claude Code's `SendMessage`": lambda: send_message(LOG, "00000 compiling"),
    "Broadcast to three": lambda: ccsend(f'@repo "{SHORT}"', recipients=THREE),
    "Broadcast to three, `--no-wake`": lambda: ccsend(f'@repo --no-wake "{SHORT}"', recipients=THREE, quiet=True),
}


def test_print_the_table(capsys):
    with capsys.disabled():
        print("\n| Operation | Recipients' requests | Characters | Sender's requests | Characters |")
        print("|---|---:|---:|---:|---:|")
        for name, measure in ROWS.items():
            recipients, sender = measure()
            cells = [f"{figure:,}" for figure in (*recipients, *(sender or ()))] + ["", ""]
            print(f"| {name} | {' | '.join(cells[:4])} |", flush=True)
