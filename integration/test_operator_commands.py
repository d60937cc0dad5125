"""`weirgate status` and `weirgate override`, as an operator runs them."""

import json
import os
import pty
import re
import select
import ssl
import subprocess
import termios
from contextlib import contextmanager

import pytest
import trustme
from harness.apis import chat
from harness.operators import INTERN, ONCALL, lift, override, overrides, with_operators
from harness.programs import WEIRGATE
from harness.scripts import document, held, play
from harness.waiting import PATIENCE

POLICY = with_operators("""
name: edge
identity: {tenant: {header: x-weirgate-tenant}}
pools: {main: {max_active: 2}, spare: {max_active: 8}}
models:
  big: {pool: main, price: {input: 0, output: 1000}}
  small: {pool: spare, price: {input: 0, output: 0}}
classes: {critical: {}, interactive: {max_wait: 20s}, background: {}}
tenants: {etl: {budget: {amount: 50, per: day}}}
""")
TERMS = ["--for", "1h 30m", "--reason", "incident 12"]
ESCAPES = "\x1b]0;title\x07\x9b2J\r\x7f\u202e"


def environment(token=ONCALL, **more):
    env = {name: value for name, value in os.environ.items() if name != "WEIRGATE_TOKEN"}
    return env | ({} if token is None else {"WEIRGATE_TOKEN": token}) | more


def run(server, *arguments, status=0, **env):
    """Gives stdout, or stderr if the command is meant to fail."""
    command = [WEIRGATE, *arguments, "--url", getattr(server, "url", server)]
    done = subprocess.run(command, capture_output=True, env=environment(**env), check=False)
    out, errors = done.stdout.decode(), done.stderr.decode()
    assert done.returncode == status, errors
    assert ONCALL not in out + errors
    assert (out + errors).replace("\n", "").isprintable()
    return errors if status else out


def rows(text):
    return [re.split(r" {2,}", line.strip()) for line in text.splitlines()]


@pytest.fixture(autouse=True)
def no_overrides_left(gate):
    yield
    for granted in overrides(gate):
        lift(gate, granted)


@pytest.mark.parametrize(
    ("words", "action"),
    [
        ("pause background", "background"),
        ("promote --tenant a --to critical", {"tenant": "a", "to": "critical"}),
        ("promote --workload w --to critical", {"workload": "w", "to": "critical"}),
        ("limit --pool main --max-active 1", {"pool": "main", "max_active": 1}),
        (
            "limit --tenant a --requests-per-minute 6 --burst 2 --tokens-per-minute 9000",
            {"tenant": "a", "requests_per_minute": 6, "burst": 2, "tokens_per_minute": 9000},
        ),
        ("budget --tenant etl --amount 12.5", {"tenant": "etl", "amount": 12.5}),
        (
            "budget --class critical --amount 3 --per hour",
            {"class": "critical", "amount": 3, "per": "hour"},
        ),
        (
            "approve --class critical --from big --to small --workload a --workload b",
            {"class": "critical", "from": "big", "to": "small", "workloads": ["a", "b"]},
        ),
    ],
)
def test_an_override_is_made_listed_and_lifted(gate, words, action):
    kind = words.split()[0]
    made = run(gate, "override", *words.split(), *TERMS)
    (granted,) = overrides(gate)
    assert (granted[kind], granted["reason"]) == (action, "incident 12")

    for text in [made, run(gate, "override", "list")]:
        _, (number, what, by, ends, reason) = rows(text)
        assert (number, what.split()[0], by, reason) == (
            granted["id"],
            kind,
            "oncall",
            "incident 12",
        )
        assert re.fullmatch(r"in 1h (30m|29m \d+s)", ends)
    assert json.loads(run(gate, "override", "list", "--json")) == {"overrides": [granted]}

    assert run(gate, "override", "lift", granted["id"]) == f"Lifted: {what}\n"
    assert run(gate, "override", "list") == "No overrides.\n"
    assert "404" in run(gate, "override", "lift", granted["id"], status=1)


def test_status_shows_pools_queues_overrides_budgets_and_scarcity(gate, main):
    gate.call(chat(tenant="etl"))
    main.script = held()
    for _ in range(5):
        gate.send(chat())
    gate.wait_for("queued", 3)
    gate.wait_for("scarce", 1)
    override(gate, {"pause": "background"})

    title, *lines = rows(run(gate, "status"))
    answer = json.loads(run(gate, "status", "--json"))
    assert title[0].startswith(
        f"Policy edge {answer['policy']['hash'][:12]}, mode enforce, workers 4"
    )
    text = "\n".join(" | ".join(cells) for cells in lines)
    for pattern in [
        r"main \| 2 of 2 \| 3 \| normal, scarce for \d+s",
        r"interactive \| 2 \| 3 \| [\d.]+s",
        r"background \| 0 \| 0 \| paused",
        r"spare \| 0 of 8 \| 0 \| normal",
        r"\d+ \| pause background \| oncall \| in .* \| a test",
        r"tenant etl \| 49.997 \| 50 \| day",
        r"main \| 20.*Z \| \d+s so far \| normal",
    ]:
        assert re.search(f"^{pattern}$", text, re.MULTILINE), text


@contextmanager
def watching(server, *flags, size=None):
    """Gives a function that reads on until some text has come. With `size`, in a terminal."""
    ours, theirs = pty.openpty() if size else os.pipe()
    if size:
        termios.tcsetwinsize(theirs, size)
    command = [WEIRGATE, "status", "--watch", "--url", server.url, *flags]
    watch = subprocess.Popen(command, stdout=theirs, stderr=theirs, env=environment())
    os.close(theirs)

    def read_until(text):
        seen = b""
        while text.encode() not in seen:
            assert select.select([ours], [], [], PATIENCE)[0], seen
            piece = os.read(ours, 1 << 16)
            assert piece, seen
            seen += piece
        return seen.decode()

    try:
        yield read_until
    finally:
        watch.terminate()
        watch.wait()
        os.close(ours)


def test_watch_redraws_a_terminal_within_its_size(gate):
    with watching(gate, size=(40, 100)) as read_until:
        read_until("No overrides.")
        override(gate, {"pause": "background"})
        assert "\x1b[H" in read_until("pause background")
    with watching(gate, size=(6, 30)) as read_until:
        frame = read_until("\x1b[J").partition("\x1b[J")[0]
    lines = re.sub(r"\x1b\[\w+?(?<=[HK])", "", frame).splitlines()
    assert (len(lines), max(map(len, lines)), "taller" in lines[-1]) == (5, 30, True)


def test_watch_in_a_pipe_writes_plain_lines_and_outlasts_a_failure(main):
    main.next(play(*document(200, b'{"n": 1}')), play(*document(503, b"restarting")))
    main.script = play(*document(200, b'{"n": 2}'))
    with watching(main, "--json") as read_until:
        first, failure, second, *_ = read_until('{"n":2}\n').splitlines()
    assert (first, "restarting" in failure, second) == ('{"n":1}', True, '{"n":2}')


def test_a_servers_text_cannot_command_the_terminal(gate, main):
    """`run` checks that all that is printed is printable."""
    override(
        gate, {"promote": {"tenant": "a\u202eb", "to": "critical"}}, reason="x" + ESCAPES + "y"
    )
    assert r"x\u{1b}]0;title\u{7}" in run(gate, "override", "list")
    answer = json.loads(run(gate, "status", "--json"))
    assert answer["overrides"][0]["reason"] == "x" + ESCAPES + "y"

    escaped = json.dumps(ESCAPES)[1:-1]
    hostile = re.sub(
        r'"(edge|main|normal|enforce|etl|day)"', lambda _: f'"{escaped}"', json.dumps(answer)
    )
    main.script = play(*document(200, hostile.encode()))
    assert run(main, "status").count(r"\u{9b}2J") >= 6
    for code, body in [
        (500, ESCAPES),
        (403, json.dumps({"error": {"message": ESCAPES}})),
        (200, json.dumps(answer | {"workers": ESCAPES})),
    ]:
        main.script = play(*document(code, body.encode()))
        assert "title" in run(main, "status", status=1)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_token_file_works_as_editors_save_it_and_beats_the_variable(gate, tmp_path, encoding):
    (tmp_path / "token").write_bytes(f"{ONCALL} \r\n".encode(encoding))
    flags = ["--token-file", tmp_path / "token", "--json"]
    made = run(gate, "override", "pause", "background", *TERMS, *flags, token=INTERN)
    assert json.loads(made)["by"] == "oncall"


@pytest.mark.parametrize(
    ("words", "token", "status", "cause"),
    [
        ("status", None, 1, "WEIRGATE_TOKEN"),
        ("status", " ", 1, "empty"),
        ("status", f"Bearer {ONCALL}", 1, "only the token"),
        ("status", "wrong", 1, "403"),
        ("status --token-file missing", ONCALL, 1, "cannot read the token from missing"),
        ("status --token abc", ONCALL, 2, "--token"),
        ("override pause backgrund --for 1m --reason x", ONCALL, 1, "background"),
        ("override pause background --for 25h --reason x", ONCALL, 1, "24h"),
        ("override pause background --for 15 --reason x", ONCALL, 2, "unit"),
        ("override pause background --for 1m", ONCALL, 2, "--reason"),
        ("override limit --pool main --for 1m --reason x", ONCALL, 2, "--max-active"),
        ("override limit --pool main --max-active 1 --for 1m --reason x", INTERN, 1, "intern"),
        (
            "override budget --tenant a --class b --amount 1 --for 1m --reason x",
            ONCALL,
            2,
            "--class",
        ),
        ("override lift ../status", ONCALL, 2, "override list"),
    ],
)
def test_a_mistake_is_named_and_changes_nothing(gate, words, token, status, cause):
    assert cause in run(gate, *words.split(), token=token, status=status)
    assert overrides(gate) == []


def test_the_token_goes_only_to_the_operator_routes_of_the_named_gate(gate, main, spare):
    assert "only a scheme" in run(f"{gate.url}/v1", "status", status=2)
    main.script = play(*document(307, b"moved", {"location": spare.url}))
    assert "307" in run(main, "status", status=1, http_proxy=spare.url)
    assert (len(main.seen), spare.seen) == (1, [])


def test_what_is_not_a_gate_is_named(lab):
    assert "refused" in run(lab.provider(listening=False), "status", status=1)
    assert "not a gate" in run(lab.main, "status", status=1)


def test_https_checks_the_certificate(lab, tmp_path):
    authority = trustme.CA()
    authority.cert_pem.write_to_path(tmp_path / "right.pem")
    trustme.CA().cert_pem.write_to_path(tmp_path / "wrong.pem")
    tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("localhost").configure_cert(tls)
    server = lab.provider(tls)
    server.script = play(*document(200, b'{"overrides": []}'))

    wrong = run(server, "override", "list", status=1, SSL_CERT_FILE=str(tmp_path / "wrong.pem"))
    assert ("certificate" in wrong, server.seen) == (True, [])
    run(server, "override", "list", SSL_CERT_FILE=str(tmp_path / "right.pem"))
    assert server.last.headers["authorization"] == f"Bearer {ONCALL}"
