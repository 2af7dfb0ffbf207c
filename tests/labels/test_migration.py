"""A version 1 store becomes version 2 whole, wherever the migration is killed."""

import multiprocessing
import os
import shutil
import signal
import sqlite3
from contextlib import closing
from itertools import count
from pathlib import Path

import pytest

from al_lightning.labels.ledger import Ledger
from al_lightning.labels.store import LabelStore, LabelStoreError

RELEASE = Path(__file__).parents[1] / "releases" / "release_1"
STORES = sorted(path for path in RELEASE.rglob("*.db") if path.name != "features.db")


def query(statement, path="labels.db"):
    with closing(sqlite3.connect(path)) as database:
        return database.execute(statement).fetchall()


def content(mode):
    with Ledger.of_store("labels.db", mode) as job:
        tables = job.records.tables()
        tables["class_changes"] = [change[:4] for change in tables["class_changes"]]
        return tables, sorted(job.ids), job.fingerprints()


def fullest():
    return max(STORES, key=lambda path: path.stat().st_size)


@pytest.mark.parametrize("store", STORES, ids=lambda path: str(path.relative_to(RELEASE)))
def test_reading_changes_nothing_and_writing_migrates_after_a_backup(store):
    shutil.copy(store, "labels.db")
    rows = query("SELECT id, label, round, source, time FROM answers ORDER BY position")
    before = content("read")
    assert Path("labels.db").read_bytes() == store.read_bytes()
    assert [(a.id, a.value, a.round, a.source, a.time) for a in before[0]["answers"]] == rows

    assert content("write") == before
    assert query("PRAGMA user_version") == [(3,)]
    assert query("SELECT id, label, round, source, time FROM answers", "labels.db.v1.bak") == rows
    with Ledger.of_store("labels.db", "read") as job:
        assert job.values() == {id_: label for id_, label, *_ in rows}


def migrate(before_statement, patch=setattr):
    def connect(*arguments, **options):
        database = real(*arguments, **options)
        database.execute("PRAGMA cache_size = 1")  # pages reach the file in mid-transaction
        database.set_trace_callback(lambda _: before_statement(next(counter)))
        return database

    counter, real = count(), sqlite3.connect
    patch(sqlite3, "connect", connect)
    with LabelStore("labels.db", "write"):
        pass


def test_the_files_are_whole_at_every_statement(monkeypatch):
    def copy(number):  # what a kill would leave
        Path(f"at/{number}").mkdir(parents=True)
        for path in Path().glob("labels.db*"):
            shutil.copy(path, f"at/{number}")

    shutil.copy(fullest(), "labels.db")
    expected, folders = content("read"), Path("at").absolute()
    with monkeypatch.context() as context:
        migrate(copy, context.setattr)
    assert len(list(folders.glob("*/labels.db-journal"))) > 30
    for folder in folders.iterdir():
        monkeypatch.chdir(folder)
        assert content("read") == expected


def test_a_migration_that_is_killed_again_and_again_loses_nothing():
    shutil.copy(fullest(), "labels.db")
    expected, versions = content("read"), set()
    for last in count(5, 25):  # each try starts from what the last one left
        process = multiprocessing.get_context("fork").Process(
            target=migrate,
            args=[lambda at, last=last: at == last and os.kill(os.getpid(), signal.SIGKILL)],
        )
        process.start()
        process.join(60)
        assert content("read") == expected
        versions.add(query("PRAGMA user_version")[0][0])
        if process.exitcode == 0:
            break
        assert process.exitcode == -signal.SIGKILL
    assert last > 30
    assert versions == {1, 3}


def test_a_store_that_a_run_of_release_1_holds_is_not_migrated_under_it():
    shutil.copy(fullest(), "labels.db")
    with closing(sqlite3.connect("labels.db.lock")) as lock:
        lock.execute("BEGIN EXCLUSIVE")
        with pytest.raises(LabelStoreError, match="in use by another run"):
            content("write")
    assert query("PRAGMA user_version") == [(1,)]
