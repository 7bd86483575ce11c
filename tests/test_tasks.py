import csv
import dataclasses
import functools
import hashlib
import http.server
import io
import shutil
import threading
import zipfile

import pytest

from helpers import prose
from npgpt.errors import DownloadError, UserError
from npgpt.tasks.readers import read_rows, read_task, sample_rows
from npgpt.tasks.table import TASKS
from npgpt.tasks.transforms import Transformation
from npgpt.text.learning import learn_tokenizer

SST2 = TASKS["sst2"]
ROWS = [('a "fine" film, truly; café', "1"), ('"unmatched', "0"), ("n/a", "0"), ("null", "1")]
CLEAN = "sentence\tlabel\n" + "".join(f"{text} \t{label}\n" for text, label in ROWS)


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setattr("pooch.os_cache", lambda _: tmp_path / "cache")
    return tmp_path / "cache"


def read(tmp_path, content):
    (tmp_path / "train.tsv").write_bytes(content if isinstance(content, bytes) else content.encode())
    return read_rows(SST2, tmp_path / "train.tsv")


def from_a_spreadsheet(separator):
    text = io.StringIO()
    csv.writer(text, delimiter=separator).writerows([("sentence", "label"), *ROWS])
    return text.getvalue()


@pytest.mark.parametrize("root", ["", "glue", "glue/SST-2"])
def test_the_real_sst2(data_dir, root):
    assert [len(rows) for rows in read_task(SST2, str(data_dir / root))] == [67_349, 872]


def test_a_users_files_are_never_mixed_with_the_caches(tmp_path, cache, toy_sst2):
    shutil.copytree(toy_sst2, cache)
    (tmp_path / "train.tsv").write_text(CLEAN, encoding="utf-8")
    with pytest.raises(UserError, match=r"lacks dev\.tsv"):
        read_task(SST2, str(tmp_path))
    (tmp_path / "dev.tsv").write_text(CLEAN, encoding="utf-8")
    assert read_task(SST2, str(tmp_path)) == (ROWS, ROWS)


def test_quotes_join_lines_only_where_the_rows_need_it(tmp_path):
    assert read(tmp_path, 'sentence\tlabel\n"one\ntwo\tthree"\t1\n') == [("one\ntwo\tthree", "1")]
    assert read(tmp_path, 'sentence\tlabel\n"one\t0\ntwo"\t1\n') == [('"one', "0"), ('two"', "1")]


SAVED = {
    "clean": CLEAN,
    "crlf": CLEAN.replace("\n", "\r\n"),
    "bom": CLEAN.encode("utf-8-sig"),
    "utf-16": CLEAN.encode("utf-16"),
    "header case": CLEAN.replace("sentence\tlabel", " Sentence \tLABEL"),
    "empty rows": CLEAN.replace("\n", "\n\t\n\n"),
    "float labels": CLEAN.replace("\t1", "\t1.0"),
    "title": "Reviews, 2013\n\n" + CLEAN,
    "columns": "label\tid\tsentence\n" + "".join(f"{label}\t7\t{text}\n" for text, label in ROWS),
    **{f"quoted {separator!r}": from_a_spreadsheet(separator) for separator in "\t,;"},
}


@pytest.mark.parametrize("form", SAVED)
def test_a_file_saved_another_way_reads_the_same(tmp_path, form):
    assert read(tmp_path, SAVED[form]) == ROWS


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CLEAN + "text\t2\n", "line 6: the label is '2'"),
        (CLEAN + "text\n", "line 6: .*this row 1"),
        (CLEAN + "text\t1\t0\n", "line 6: .*this row 3"),
        ('sentence,label\nfine,1\n"open,0\nmore,1\n', "line 3.*quotes"),
        ("sentence\tlabel\n", "no rows"),
        ("", "no header"),
    ],
    ids=range(6),
)
def test_a_bad_row_is_named(tmp_path, content, message):
    with pytest.raises(UserError, match=rf"train\.tsv.*{message}"):
        read(tmp_path, content)


def test_a_sample_follows_its_seed():
    rows = [(str(number), "0") for number in range(100)]
    assert sample_rows(rows, 10, seed=1) == sample_rows(rows, 10, seed=1) != sample_rows(rows, 10, seed=2)
    assert len(set(sample_rows(rows, 10, seed=1))) == 10
    assert sample_rows(rows, 500, seed=1) == rows


def test_a_long_text_is_cut_and_keeps_its_special_tokens(capsys):
    tokenizer = learn_tokenizer([prose(50)], byte_level=True)
    transform, size = Transformation(tokenizer, context=8), len(tokenizer)
    assert list(transform(prose(9))) == [size, *tokenizer.encode(prose(9))[:6], size + 2]
    assert list(transform("")) == [size, size + 2]
    assert max(transform("<s>$<e>")[1:-1]) < size
    transform.report()
    assert "to fit the context: 2" in capsys.readouterr().err


@pytest.fixture
def published(tmp_path, monkeypatch):
    """SST-2 as a local server publishes it."""
    monkeypatch.delenv("NPGPT_DATA", raising=False)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with zipfile.ZipFile(tmp_path / "SST-2.zip", "w") as archive:
        archive.writestr("SST-2/train.tsv", CLEAN)
        archive.writestr("SST-2/dev.tsv", CLEAN)
    checksum = "md5:" + hashlib.md5((tmp_path / "SST-2.zip").read_bytes()).hexdigest()
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield dataclasses.replace(
            SST2, url=f"http://127.0.0.1:{server.server_port}/SST-2.zip", checksum=checksum
        )
        server.shutdown()


def test_a_missing_task_is_downloaded_once(published, tmp_path):
    assert read_task(published) == (ROWS, ROWS)
    (tmp_path / "SST-2.zip").unlink()
    assert read_task(published) == (ROWS, ROWS)


def test_a_corrupt_download_leaves_nothing(published, tmp_path, cache):
    (tmp_path / "SST-2.zip").write_bytes(b"not the archive")
    with pytest.raises(DownloadError, match=r"SST-2\.zip could not be fetched: MD5"):
        read_task(published)
    assert not list((cache / "glue").iterdir())
