"""A database of each released schema opens whole. Its patient is the generated phantom.

`responses.json` has what that release returned for each stored revision and search, less
the text that is formatted for display. Never record it again.
"""

import json
import sqlite3
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import pytest

from srrl_app.reads.database import FILE_NAME
from srrl_app.reads.review import ReadView
from srrl_app.reads.serialization import serialize_read, serialize_search
from srrl_app.reads.store import ReadStore
from srrl_app.reads.summaries import summarize_series


def select_recorded_keys(actual, recorded):
    """A later release may add keys."""
    if isinstance(recorded, dict):
        return {key: select_recorded_keys(actual[key], recorded[key]) for key in recorded}
    if isinstance(recorded, list):
        return [select_recorded_keys(*pair) for pair in zip(actual, recorded, strict=True)]
    return actual


def open_store(name, tmp_path):
    directory = (Path(__file__).parent / name).copy_into(tmp_path)
    return ReadStore(directory), json.loads((directory / "responses.json").read_text())


@pytest.mark.parametrize("name", ["schema-1", "schema-2"])
def test_stored_revisions_open_unchanged(name, tmp_path):
    store, responses = open_store(name, tmp_path)
    assert {response["status"] for response in responses} >= {"signed", "amending"}
    assert store.list_held_summaries().keys() == {response["id"] for response in responses}
    for recorded in responses:
        if recorded["status"] == "searched":
            [search] = store.list_searches(recorded["id"], None)
            actual = serialize_search(search, recorded["model"], [], False)
        else:
            [latest] = store.list_reads(recorded["id"])
            read = store.find_read(latest.series, recorded["revision"])
            actual = serialize_read(ReadView(read), recorded["model"])
        assert select_recorded_keys(json.loads(json.dumps(actual)), recorded) == recorded


def test_upgrade_summarizes_each_read_of_schema_1_and_forwards_none(tmp_path):
    store, responses = open_store("schema-1", tmp_path)
    summaries = store.list_summaries()
    assert summaries.keys() == {response["id"] for response in responses}
    for series_id, summary in summaries.items():
        assert summary == summarize_series(store.list_reads(series_id), None)
        latest = max((r for r in responses if r["id"] == series_id), key=lambda r: r["revision"])
        assert summary.read_status == latest["status"]
        assert summary.lung_rads == latest["exam"]["lung_rads"]
    assert list(store.iter_signed_revisions(0)) == []

    [read] = store.list_reads(responses[0]["id"])
    amended = replace(read, revision=read.revision + 1)
    assert store.save_read(amended, read.series, set()).status == "amending"
    assert store.list_summaries()[read.series.id].read_status == "amending"


def test_damaged_read_does_not_prevent_the_upgrade(tmp_path):
    directory = (Path(__file__).parent / "schema-1").copy_into(tmp_path)
    with closing(sqlite3.connect(directory / FILE_NAME)) as connection, connection:
        connection.execute("UPDATE revisions SET content = x'00'")
    summaries = ReadStore(directory).list_summaries().values()
    assert summaries
    assert all(summary.read_status and summary.lung_rads is None for summary in summaries)
