"""Cases in JSON Lines."""

import json
from io import BytesIO, StringIO, TextIOWrapper

import pytest
from django.core.files.uploadedfile import SimpleUploadedFile
from django.core.management import CommandError, call_command

from agentenkit.contrib.evals import expectation, jsonl
from agentenkit.contrib.evals.models import Case
from agentenkit.models import AuditRecord
from tests.contrib.evals.case_support import AGENT, make_case, make_curator
from tests.docs.blocks import DOCS, blocks
from tests.support.console import url
from tests.support.users import client_for

REFUND = {
    "name": "small refund",
    "prompt": "Erstatte 20 € für die Bestellung 7, schöne Grüße",
    "tools": [{"name": "refund", "arguments": {"number": 7, "amount": 20}, "result": "Refunded."}],
    "expect": {"calls": ["refund"], "contains": ["refunded"], "judge": "Is polite"},
}
HELLO = {"name": "hello", "prompt": "Hello", "history": [{"role": "user", "text": "Hi"}]}
TEXT = "".join(json.dumps(case, ensure_ascii=False) + "\n" for case in (REFUND, HELLO))


@expectation
def fits_a_line(run, case):
    return len(run.text) < 100


@pytest.mark.parametrize(
    "data",
    [
        TEXT.encode("utf-8-sig"),
        TEXT.encode("utf-16"),
        TEXT.encode("cp1252"),
        TEXT.replace("\n", "\r\n\r\n").encode(),
        TEXT.replace("\n", "\r").encode(),
        TEXT.rstrip().encode(),
        b"".join(line.encode("utf-8-sig") for line in TEXT.splitlines(keepends=True)),
        json.dumps([REFUND, HELLO], indent=2).encode(),
        (json.dumps(REFUND | {"history": None, "state": None}, indent=1) + json.dumps(HELLO)).encode(),
        TEXT.replace('"text"', '"content"').encode(),
    ],
    ids=range(10),
)
def test_a_file_reads_the_same_however_it_was_saved(data):
    assert jsonl.read(data) == jsonl.read(TEXT.encode())


def test_what_is_written_reads_back_the_same():
    odd = HELLO | {
        "prompt": 'a\u2028b\x85"\n😀',
        "expect": {"functions": ["fits_a_line"], "output": {"b": None, "a": 1}},
    }
    specs = jsonl.read((json.dumps(REFUND) + json.dumps(odd)).encode())
    text = "".join(jsonl.write(specs))
    assert len(text.splitlines()) == 2
    assert jsonl.read(text.encode()) == specs
    assert json.loads(text.splitlines()[0]) == REFUND


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ('{"name": "x", "prompt": "y"', "ends too early"),
        ('{"name": "x", "prompt": "y}', "ends too early"),
        ('{"name": "x", “prompt”: "y"}', "column 15, near ““prompt”"),
        ("<<<<<<< HEAD", "near “<<<<<<< HEAD”"),
        ('"x"', "must be a JSON object"),
        ('{"name": "x"}', "“prompt” is missing"),
        ('{"name": "x", "prompt": " "}', "“prompt” is empty"),
        ('{"name": "x", "prompt": "y", "prompt": "z"}', "“prompt” is given twice"),
        ('{"name": "x", "prompt": "y", "expect": {"contain": ["a"]}}', "Did you mean “contains”?"),
        ('{"name": "x", "prompt": "y", "expect": {"contains": [""]}}', "“expect.contains[0]” is empty"),
        ('{"name": "x", "prompt": "y", "tools": [{"result": 1}]}', "“tools[0].name” is missing"),
        ('{"name": "x", "prompt": "y", "history": [{"role": "bot"}]}', "'user' or 'assistant'"),
        ('{"name": "x", "prompt": "y", "state": {"a": NaN}}', "NaN is not a number"),
        ('{"name": "x", "prompt": "y", "state": {"a": %s}}' % ("[" * 99 + "]" * 99), "levels deep"),
        ('{"name": "x", "prompt": "y", "state": {"a": %s}}' % ("[" * 99_999), "too deeply"),
        ('{"name": "x", "prompt": "y", "expect": {"functions": ["os.system"]}}', "no function named “os.system”"),
        ('{"name": "small refund", "prompt": "y"}', "Line 1 also has the name"),
    ],
    ids=range(17),
)
def test_a_bad_line_is_named_with_its_cause(line, cause):
    with pytest.raises(jsonl.BadCases) as caught:
        jsonl.read(f"{json.dumps(REFUND)}\n\n{line}\n{json.dumps(HELLO)}\n{{}}".encode())
    first, last = caught.value.problems
    assert first.startswith("Line 3: ")
    assert cause in first
    assert last.startswith("Line 5: ")


@pytest.mark.parametrize("data", [b"", b"\n", b"[]", bytes(range(256))])
def test_a_file_without_cases_is_refused(data):
    with pytest.raises(jsonl.BadCases):
        jsonl.read(data)


def test_the_command_imports_all_or_nothing_and_exports(db, tmp_path):
    file, out = tmp_path / "cases.jsonl", StringIO()
    file.write_text(TEXT + "oops")
    with pytest.raises(CommandError, match="Line 3"):
        call_command("agentenkit_cases", "import", AGENT, file)
    assert not Case.objects.exists()

    make_case("hello", "An older prompt")
    file.write_text(TEXT)
    for _ in range(2):
        call_command("agentenkit_cases", "import", AGENT, file, stdout=out)
    assert out.getvalue() == "Added 1 and changed 1.\nAdded 0 and changed 0.\n"
    call_command("agentenkit_cases", "export", AGENT, file)
    assert [json.loads(line) for line in file.read_text().splitlines()] == [HELLO, REFUND]
    for arguments, cause in [(["import", "nobody", file], "no agent"), (["import", AGENT, tmp_path / "no"], "No such")]:
        with pytest.raises(CommandError, match=cause):
            call_command("agentenkit_cases", *arguments)


def test_the_admin_imports_and_exports(db):
    def upload(client, text):
        return client.post(url("evals_case_import"), {"agent": AGENT, "file": SimpleUploadedFile("c", text.encode())})

    console = client_for(make_curator())
    assert "Line 3: “name” is missing" in upload(console, TEXT + "{}").text
    assert "may not use the subject" in upload(console, json.dumps(HELLO | {"subject": "auth.user:1"})).text
    assert not Case.objects.exists()
    assert upload(console, TEXT).status_code == 302
    adder = client_for(make_curator(without=["agentenkit_evals.change_case"]))
    assert "may not change" in upload(adder, json.dumps(HELLO | {"prompt": "Other"})).text

    make_case(agent="plain")
    assert "one agent" in console.get(url("evals_case_export"), follow=True).text
    assert (
        jsonl.read(console.get(url("evals_case_export"), {"agent": AGENT}).content) == jsonl.read(TEXT.encode())[::-1]
    )
    assert list(AuditRecord.objects.order_by("pk").values_list("action", flat=True)) == [
        "cases_imported",
        "cases_exported",
    ]


def test_the_command_writes_utf_8_in_any_locale(db):
    make_case(prompt="Grüße")
    call_command("agentenkit_cases", "export", AGENT, stdout=(output := TextIOWrapper(BytesIO(), "ascii")))
    assert "Grüße".encode() in output.buffer.getvalue()


def test_the_manual_s_file_is_read_and_its_errors_are_real():
    (file,) = blocks(DOCS / "evals.md", "json")
    assert len(jsonl.read(file.code.encode())) == 3
    bad = '\n{"name": "a"}\n\n\n\n\n{"name": "b", "prompt": "c", "expect": {"contain": "d"}}'
    with pytest.raises(jsonl.BadCases) as raised:
        jsonl.read(bad.encode())
    assert raised.value.problems == blocks(DOCS / "evals.md", "text")[0].code.splitlines()


def test_reading_stops_after_twenty_bad_lines():
    with pytest.raises(jsonl.BadCases) as raised:
        jsonl.read(b"{'name': 'in the quotes of Python'}\n" * 1000)
    assert [each[:8] for each in raised.value.problems[18:]] == ["Line 19:", "Line 20:", "More lin"]
