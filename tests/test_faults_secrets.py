"""No secret from the environment or the command line reaches anything that samebits writes or keeps."""

import json
import shlex

import pytest

from samebits.recording.redaction import Redactor

# Like many scripts, it prints its arguments and its configuration.
TALKATIVE = """
    import os, random, sys, time, samebits
    print(time.time_ns(), sys.argv, [value for value in os.environ.values() if "hunter" in value], {"api_key": "hunter11"})
    samebits.mark("score", random.random() if os.environ.get("VARIES") else float(len(sys.argv)))
    assert not os.environ.get("FAILS"), os.environ["HF_TOKEN"]
    """
ARGUMENTS = [
    "--token=hunter01",
    "--api-key",
    "hunter02",
    "db.password=hunter03",
    "https://me:hunter04@host/x",
]
COMMANDS = {
    "plain": ["python", "main.py", *ARGUMENTS],
    "env": ["env", "API_KEY=hunter05", "python", "main.py"],
    "shell": ["sh", "-c", f"SECRET='hunter06 too' python main.py {shlex.join(ARGUMENTS)}"],
    "inline": ["python", "-c", "login = dict(token='hunter07'); import main"],
}
REPORTS = "--json", "report.json", "--html", "report.html"


@pytest.mark.parametrize(
    ("words", "command", "switch", "code"),
    [
        (["run"], "inline", "", 0),
        (["record", "-o", "recording"], "shell", "", 0),
        (["check", *REPORTS], "plain", "", 0),
        (["check", *REPORTS], "env", "FAILS", 2),
        (["check", *REPORTS], "shell", "VARIES", 1),
        (["compare", *REPORTS, "--b-command", shlex.join(COMMANDS["shell"])], "inline", "", 1),
        (["spread", *REPORTS, "--metric", "score", "--seeds", "2"], "plain", "VARIES", 0),
    ],
    ids=["run", "record", "same", "crash", "differs", "compare", "spread"],
)
def test_no_byte_that_is_written_holds_a_secret(project, words, command, switch, code):
    project.write(TALKATIVE)
    variables = {"HF_TOKEN": "hunter08", "DATABASE_URL": "postgres://me:hunter09@db", switch or "UNUSED": "1"}
    done = project.samebits(*words, "--set", "WANDB_API_KEY=hunter10", *COMMANDS[command], **variables)
    written = [path for path in project.folder.rglob("*") if path.is_file() and "main." not in path.name]

    assert done.returncode == code, done.stderr
    assert [path for path in written if b"hunter" in path.read_bytes()] == []
    if "--json" in words:
        assert "hunter" not in done.stdout + done.stderr
    if (words[0], code) == ("check", 1):
        repeat = json.loads((project.folder / "report.json").read_text())["repeat_command"]
        assert repeat[-1].startswith("SECRET='***' python main.py --token=*** --api-key ***")


@pytest.mark.parametrize(
    ("line", "shown"),
    [
        ("--password 'two words' --lr 0.00001", "--password '***' --lr 0.00001"),
        ("--api-key lowercase", "--api-key ***"),
        ("--set=AWS_SECRET_ACCESS_KEY=abc/DEF", "--set=AWS_SECRET_ACCESS_KEY=***"),
        ("""--config '{"accessToken": "abcdef"}'""", """--config '{"accessToken": "***"}'"""),
        ("'https://host/x?api_key=abc123&page=123456'", "'https://host/x?api_key=***&page=123456'"),
        ("-H 'Authorization: Bearer abcdefghijklmnop'", "-H 'Authorization: Bearer ***'"),
        ("--login hf_" + "a" * 30, "--login ***"),
        ("--tokenizer bert-base --max-tokens 100000 --pad_token '<|end|>' --label-key labels", None),
        ("--token-file vocab.txt --use-auth-token --epochs 100000 ssh://ubuntu@host", None),
    ],
)
def test_secrets_are_known_by_name_or_form_and_other_values_stay(line, shown):
    for words in (shlex.split(line), ["sh", "-c", line]):
        assert Redactor(words, {}).redacted(line) == (shown or line)


@pytest.mark.parametrize(
    ("printed", "shown"),
    [
        (
            "Namespace(db_password='x y', lr=0.1, hub_token=None)",
            "Namespace(db_password='***', lr=0.1, hub_token=None)",
        ),
        ("wandb:\n  API_KEY: 12ab\n  project: demo", "wandb:\n  API_KEY: ***\n  project: demo"),
        ("api_keys: [abc, 'def']", "api_keys: [***]"),
        (json.dumps({"secret": 'a"b'}), json.dumps({"secret": "***"})),
        (json.dumps(json.dumps({"password": "a b"})), json.dumps(json.dumps({"password": "***"}))),
        ("train.py --password pw --epochs 3", "train.py --password *** --epochs 3"),
        (
            ["train.py", "--password", "pw", "--epochs", "3"],
            ["train.py", "--password", "***", "--epochs", "3"],
        ),
        (f'login("hf_{"a" * 34}")', 'login("***")'),
        ("cannot reach postgres://me:pw@db/runs", "cannot reach postgres://me:***@db/runs"),
        ("key = random.split(key); token = 'the'; token_accuracy=0.912345", None),
        ("api_key = os.environ['KEY']; self.secret = nn.Linear(2, 2)", None),
        ("Basic configuration of hf_dataset_with_a_long_name", None),
        (["--no-password", "--epochs", "3"], None),
    ],
)
def test_secrets_that_are_short_or_come_from_a_file_are_hidden_where_they_are_named(printed, shown):
    assert Redactor([], {}).redacted(printed) == (shown or printed)


def test_a_password_that_is_a_plain_word_changes_no_verdict(project):
    project.write("import random, samebits; samebits.mark('value', random.random())")
    report = project.check(DB_PASSWORD="differs", OTHER_PASSWORD="unseeded")

    assert (report["verdict"], report["causes"][0]["kind"]) == ("differs", "unseeded-rng")


@pytest.mark.parametrize(
    "secret", ["back\\slash-hunter", "it's-a-hunter", 'pä"ss-hunter', "hunter-1\nhunter-2"]
)
def test_a_secret_is_hidden_however_it_is_quoted(secret):
    redact = Redactor([], {"DB_PASSWORD": secret}).redacted
    texts = [repr([secret]), json.dumps([secret]), shlex.quote(secret), *secret.splitlines(keepends=True)]

    assert [text for text in map(redact, texts) if "hunter" in text] == []


def test_a_secret_shows_neither_in_cut_output_nor_in_an_error(project):
    project.write("import os, sys; sys.exit(os.environ['HF_TOKEN'] * 500)")
    crashed = project.samebits("check", "python", "main.py", HF_TOKEN="long-hunter")
    mistyped = project.samebits("run", "HF_TOKEN=long-hunter", "python", "main.py")

    assert "***" in crashed.stdout and "hunter" not in crashed.stdout
    assert "cannot run HF_TOKEN=***" in mistyped.stderr
