"""Corpora by name and by address, from a local server that answers as the Hugging Face Hub does."""

import gzip
import hashlib
import json
import re
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import unquote, urlsplit

import huggingface_hub
import pyarrow
import pyarrow.parquet
import pytest

import npgpt
from helpers import ROOT, SMALL, interrupt, prose
from npgpt.api.pretraining.corpora import text_bytes
from npgpt.corpora.hub import pin
from npgpt.corpora.source import Source
from npgpt.errors import DownloadError, UserError
from npgpt.settings.corpus import CORPUS, NAMED
from npgpt.settings.pretraining import Pretraining

FIRST, SECOND = "1" * 40, "2" * 40
OWN = "hf://datasets/me/notes"


class Hub(BaseHTTPRequestHandler):
    def do_GET(self):
        hub, path = self.server, unquote(urlsplit(self.path).path)
        listing = re.fullmatch("/api/datasets/(.+?/.+?)/revision/(.+)", path)
        file = re.fullmatch("/datasets/(.+?/.+?)/resolve/(.+?)/(.+)", path)
        if hub.refusal:
            return self.answer(hub.refusal)
        if file:
            return self.send_file(file[3], hub.files[file[1], file[2]][file[3]])
        commit = listing and hub.branches.get(listing[2], listing[2])
        if not listing or (listing[1], commit) not in hub.files:
            return self.answer(404)
        siblings = [
            {
                "rfilename": name,
                "size": len(raw),
                "lfs": {"size": len(raw), "sha256": hashlib.sha256(raw).hexdigest(), "pointerSize": 1},
            }
            for name, raw in hub.files[listing[1], commit].items()
        ]
        about = {"id": listing[1], "sha": commit, "tags": ["license:mit"], "siblings": siblings}
        self.answer(200, json.dumps(about).encode())

    def send_file(self, name, raw):
        start = int(re.search(r"\d+", self.headers.get("Range", "0"))[0])
        self.server.fetched.append((name, start))
        self.answer(206 if start else 200, raw[start:], self.server.damage(raw)[start:])

    def answer(self, status, body=b"", sent=None):
        self.send_response(status)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body if sent is None else sent)

    def log_message(self, *_):
        pass


@pytest.fixture
def hub(tmp_path, monkeypatch):
    server = ThreadingHTTPServer(("127.0.0.1", 0), Hub)
    server.files, server.branches, server.fetched = {}, {"main": FIRST}, []
    server.refusal, server.damage = None, bytes
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    endpoint = f"http://127.0.0.1:{server.server_port}"
    environment = {
        "HF_ENDPOINT": endpoint,
        "HF_HUB_DISABLE_IMPLICIT_TOKEN": "1",
        "NO_PROXY": "127.0.0.1",
        "NPGPT_CACHE": str(tmp_path / "cache"),
    }
    # The library reads the environment once, as it is imported.
    constants = {
        "ENDPOINT": endpoint,
        "HUGGINGFACE_CO_URL_TEMPLATE": endpoint + "/{repo_id}/resolve/{revision}/{filename}",
        "HF_HUB_DISABLE_IMPLICIT_TOKEN": True,
        "DOWNLOAD_CHUNK_SIZE": 100,
    }
    for name, value in constants.items():
        monkeypatch.setattr(f"huggingface_hub.constants.{name}", value)
    template = "HUGGINGFACE_CO_URL_TEMPLATE"  # older versions keep a copy
    monkeypatch.setattr(f"huggingface_hub.file_download.{template}", constants[template], raising=False)
    assert huggingface_hub.HfApi().endpoint == endpoint
    assert huggingface_hub.hf_hub_url("me/notes", "a.txt").startswith(endpoint)
    for name, value in environment.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr("time.sleep", lambda _: None)
    monkeypatch.chdir(tmp_path)
    yield server
    close(server)


def close(server):
    server.shutdown()
    server.server_close()


def parquet(rows):
    sink = pyarrow.BufferOutputStream()
    pyarrow.parquet.write_table(pyarrow.table({"text": rows}), sink)
    return sink.getvalue().to_pybytes()


def json_lines(rows):
    return gzip.compress("\n".join(json.dumps({"id": 1, "text": row}) for row in rows).encode())


def documents(*entries):
    return [text for blocks in Source(list(entries)).documents("") if (text := "".join(blocks))]


ARTICLES = [
    "",
    " = Cat = \n",
    "",
    " A cat .\n",
    " = 9 = \n",
    "",
    " = = Fur = = \n",
    "",
    " = Dog = \n",
    "",
    "Woof",
]
LAYOUTS = {
    "tinystories": (
        {
            "data/train-00000-of-00004-2d5a1467fff1081b.parquet": parquet(["One.", "Two."]),
            "data/validation-00000-of-00001-869c898b519ad725.parquet": parquet(["Held out."]),
        },
        ["One.", "Two."],
    ),
    "wikitext": (
        {
            "wikitext-103-raw-v1/train-00000-of-00002.parquet": parquet(ARTICLES),
            "wikitext-103-v1/train-00000-of-00002.parquet": parquet(["<unk>"]),
        },
        ["= Cat = \n\n A cat .\n = 9 = \n\n = = Fur = =", "= Dog = \n\nWoof"],
    ),
    "fineweb-edu": (
        {"sample/10BT/000_00000.parquet": parquet(["A page."]), "sample/100BT/000_00000.parquet": b""},
        ["A page."],
    ),
    "gutenberg": ({"project_gutenberg-dolma-0000.json.gz": json_lines(["Emma", "Kim"])}, ["Emma", "Kim"]),
}


@pytest.mark.parametrize("name", NAMED)
def test_a_named_corpus_states_its_licence_and_then_works_offline(hub, name, capsys):
    corpus, (files, expected) = NAMED[name], LAYOUTS[name]
    hub.files[corpus.repository, corpus.revision] = files | {"README.md": b"About"}
    assert documents(name) == expected
    assert re.search(rf"Fetching 0.0 MB of {corpus.repository}.*{corpus.licence}", capsys.readouterr().err)
    close(hub)
    assert documents(name) == documents(*pin([name])) == expected
    assert len(hub.fetched) == 1 and "Fetching" not in capsys.readouterr().err


def test_a_new_process_finds_the_hub_through_hf_endpoint(hub):
    hub.files["me/notes", FIRST] = {"a.jsonl.gz": json_lines(["One.", "Two."])}
    program = f"from npgpt.corpora.source import Source; print(*Source([{OWN!r}]).pieces(''))"
    assert subprocess.check_output([sys.executable, "-c", program], cwd=ROOT, text=True) == "One.\nTwo.\n"


def test_a_local_path_of_the_same_name_wins(hub, tmp_path):
    (tmp_path / "wikitext").mkdir()
    given = ["wikitext", "TinyStories", OWN, "a.txt"]
    expected = [str(tmp_path / "wikitext"), "tinystories", OWN, str(tmp_path / "a.txt")]
    assert list(map(CORPUS.convert, given)) == expected


def test_only_the_shards_that_are_needed_are_pinned_and_fetched(hub):
    hub.files["me/notes", FIRST] = {f"{n}.txt": str(n).encode() * 4500 for n in range(4)}
    shards = [f"{OWN}@{FIRST}/{n}.txt" for n in range(4)]
    assert text_bytes(Pretraining(data=[OWN]), None) == 18_000
    assert pin([OWN], 1) == shards[:1] and pin([OWN], None) == pin([OWN], 10**9) == shards
    assert pin(["/a.txt", OWN], 1500) == ["/a.txt", *shards[:2]]
    assert pin(shards, 1) == shards and not hub.fetched
    assert documents(*pin([OWN], 1)) == ["0" * 4500] and hub.fetched == [("0.txt", 0)]


@pytest.mark.parametrize(
    ("ending", "names"),
    [
        ("", ["a b.txt", "deep/c.txt", "deeper/d.txt"]),
        ("/deep/", ["deep/c.txt"]),
        ("/a b.txt", ["a b.txt"]),
        ("/**/*.csv", ["deep/about.csv"]),
        ("@refs/pr/1/deep*/?.txt", ["deep/c.txt", "deeper/d.txt"]),
    ],
)
def test_an_address_is_a_file_a_folder_or_a_pattern(hub, ending, names, capsys):
    texts = ["README.md", ".gitattributes", "../out.txt", "a b.txt", "deep/c.txt", "deeper/d.txt"]
    hub.files["me/notes", FIRST] = {name: name.encode() for name in texts} | {"deep/about.csv": b"text\nA"}
    hub.branches["refs/pr/1"] = FIRST
    assert pin([OWN + ending]) == [f"{OWN}@{FIRST}/{name}" for name in names]
    assert ("about.csv" in capsys.readouterr().err) == (ending in ("", "/deep/"))
    assert len(documents(OWN + ending)) == len(names) and "Licence: mit" in capsys.readouterr().err


def test_a_run_takes_the_training_split_and_fetches_more_of_it_when_it_is_extended(hub, tmp_path):
    names = ["test-0.txt", *(f"train-{n}.txt" for n in range(4)), "validation-0.txt"]
    hub.files["me/notes", FIRST] = {
        f"data/{name}": prose(100, seed).encode() for seed, name in enumerate(names)
    }
    settings = SMALL | {"data": OWN, "steps": 4, "save_every": 2}
    interrupt(npgpt.pretrain, settings, tmp_path / "run", 3)
    npgpt.pretrain(out=tmp_path / "run", resume=True, **settings)
    assert [Path(name).name for name, _ in hub.fetched] == ["train-0.txt"]
    assert npgpt.pretrain(out=tmp_path / "run", resume=True, steps=40).result["steps"] == 40
    assert [Path(name).name for name, _ in hub.fetched] == names[1:5]


def test_an_extension_keeps_to_its_commit_and_init_takes_the_latest(hub, tmp_path):
    texts = [prose(100, seed).encode() for seed in range(3)]
    hub.files = {
        ("me/notes", FIRST): {f"old-{n}.txt": text for n, text in enumerate(texts)},
        ("me/notes", SECOND): {f"new-{n}.txt": text for n, text in enumerate(reversed(texts))},
    }
    first = npgpt.pretrain(OWN, steps=2, out=tmp_path / "first", **SMALL)
    hub.branches["main"] = SECOND
    npgpt.pretrain(out=first.folder, resume=True, steps=40)
    assert [name for name, _ in hub.fetched] == ["old-0.txt", "old-1.txt", "old-2.txt"]
    second = npgpt.pretrain(OWN, init=first.folder, steps=1, out=tmp_path / "second")
    assert hub.fetched[3:] == [("new-0.txt", 0)]
    assert "may have seen the held-out text" in second.result["warnings"][0]


def test_a_shard_at_two_commits_counts_twice_in_one_reading(hub):
    hub.files = {
        ("me/notes", FIRST): {"a.txt": b"Old"},
        ("me/notes", SECOND): {"a.txt": b"Old", "b.txt": b"New"},
    }
    hub.branches["main"] = SECOND
    assert documents(f"{OWN}@{FIRST}", OWN) == ["Old", "Old", "New"]


def test_a_pinned_shard_outlasts_its_branch(hub, capsys):
    hub.files = {("me/notes", FIRST): {"a.txt": b"Old"}, ("me/notes", SECOND): {"a.txt": b"New"}}
    pinned = pin([OWN])
    hub.branches["main"] = SECOND
    assert (documents(*pinned), documents(OWN)) == (["Old"], ["New"])
    close(hub)
    assert documents(OWN) == ["New"] and "as it was at commit 2222222" in capsys.readouterr().err


def test_a_broken_download_goes_on_where_it_broke(hub):
    hub.files["me/notes", FIRST] = {"a.txt": prose(100).encode()}
    hub.damage = lambda raw: raw[:1000]
    with pytest.raises(DownloadError, match=r"a\.txt could not be fetched.*goes on"):
        documents(OWN)
    hub.damage, hub.fetched = bytes, []
    assert documents(OWN) == [prose(100).strip()] and hub.fetched == [("a.txt", 1000)]


def test_a_damaged_download_is_not_kept(hub):
    hub.files["me/notes", FIRST], hub.damage = {"a.txt": b"text"}, bytes.upper
    with pytest.raises(DownloadError, match="not the file that the Hub lists"):
        documents(OWN)
    hub.damage = bytes
    assert documents(OWN) == ["text"]


@pytest.mark.parametrize(
    ("entry", "refusal", "message"),
    [
        (OWN, 401, "me/notes.*gated.*log in"),
        (OWN + "@v2", None, "at v2.*no such data set, revision"),
        (OWN + "/b.txt", None, r"names no text or table.*has a\.txt"),
        ("hf://me/notes", None, "must be hf://datasets/OWNER/NAME/PATH"),
        ("tinystories", 500, "roneneldan/TinyStories.*cannot be listed"),
    ],
)
def test_a_failure_says_why(hub, entry, refusal, message):
    hub.files["me/notes", FIRST], hub.refusal = {"a.txt": b"text"}, refusal
    with pytest.raises(UserError, match=message):
        documents(entry)
