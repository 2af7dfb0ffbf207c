"""`data.prior=FILE` and `llm.model`: a machine's labels guide the job, and are never answers."""

from pathlib import Path

import pytest

from tests.cli.command import call
from tests.cli.test_tables import TABLE, people, write
from tests.llm_server import serving
from tests.spreadsheets import fill, read

TRUTH = {row["id"]: row["label"] for row in people(40)}
KEY = "sk-not-a-real-key"


@pytest.fixture(autouse=True)
def _table():
    write("t.csv", people(40), without=["label"])


def test_a_file_guides_the_job_and_costs_no_budget():
    write("p.csv", people(40), without=["income", "town"])
    write("test.csv", people(4))
    line = f"{TABLE} data.prior=p.csv data.test=test.csv budget=12"
    call(line)
    asked = read("out/labels/round-000.csv")
    assert len(asked) == 12
    assert [row["guess"] for row in asked] == [TRUTH[row["id"]] for row in asked]
    contrary = asked[0]["id"], "low" if asked[0]["guess"] == "high" else "high"
    fill("out/labels/round-000.csv", lambda row: (TRUTH | dict([contrary]))[row["id"]])
    call(line)
    call("labels export out -o all.csv")
    stored = {row["id"]: row["label"] for row in read("all.csv")}
    assert stored == {row["id"]: TRUTH[row["id"]] for row in asked} | dict([contrary])


def test_the_llm_sees_no_ignored_column_and_is_asked_once(monkeypatch, capsys):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    with serving(lambda request: "high" if "Köln" in request["example"] else "low") as server:
        monkeypatch.setenv("OPENAI_BASE_URL", server.url)
        call(f"{TABLE} output_dir=plain")
        assert not server.requests
        line = (
            f"{TABLE} data.ignore=[town] llm.model=m llm.base_url={server.url} llm.limit=15 "
            "'llm.instructions=Go by wealth.' 'data.descriptions={low:poor}'"
        )
        call(line)
        fill("out/labels/round-000.csv", lambda row: TRUTH[row["id"]])
        call(line)
    assert len(server.requests) == 15
    assert all(
        r["example"].startswith("income:") and "\n" not in r["example"] for r in server.requests
    )
    assert "- low: poor\n- high\n\nGo by wealth." in server.requests[0]["messages"][0]["content"]
    printed = "".join(capsys.readouterr())
    assert printed.count("Sending 15 requests") == 1
    assert KEY not in printed
    assert not any(KEY.encode() in p.read_bytes() for p in Path("out").rglob("*") if p.is_file())


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ("data.prior=missing.csv", "Check `data.prior`"),
        ("data.prior=3", "takes true, false or the path"),
        ("data.prior=t.csv task=regression", "are for classification and multilabel"),
        ("data.prior=t.csv llm.model=m", "both give the prior"),
        ("llm.instructions=Hurry", "Name the LLM"),
        ("llm.model=m llm.limit=-1", "`llm.limit` must be"),
        ("llm.model=m +llm.api_key=secret", "Unknown key"),
        ("llm.model=m llm.base_url=http://me:secret@127.0.0.1/v1", "without a password"),
        ("data.descriptions={low:poor}", "is for `llm.model`"),
    ],
)
def test_refusals(overrides, message):
    with pytest.raises(SystemExit, match=message):
        call(f"{TABLE} {overrides}")
    assert not Path("out").exists()
