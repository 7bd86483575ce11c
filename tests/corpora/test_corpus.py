import bz2
import gzip
import json
import lzma
import random
import textwrap
from itertools import islice

import pyarrow.parquet
import pytest
from hypothesis import given
from hypothesis import strategies as st

from helpers import ROOT, prose
from npgpt import UserError
from npgpt.api.pretraining.corpora import text_bytes
from npgpt.corpora import source
from npgpt.corpora.boundaries import between_end_lines
from npgpt.corpora.pieces import cut_between_words, join
from npgpt.corpora.python_docs import python_docs
from npgpt.corpora.source import Source
from npgpt.corpora.wrapping import looks_wrapped
from npgpt.settings.corpus import Reading
from npgpt.settings.data import Documents
from npgpt.settings.pretraining import Pretraining
from npgpt.tasks.demo import demo_rows
from npgpt.text.files import TextFile, zstd
from npgpt.text.learning import learn_tokenizer
from npgpt.text.tokenizer import END_OF_TEXT


def read_text(path, encoding=None):
    return "".join(TextFile(path, encoding).blocks())


def read_corpus(*paths, **settings):
    corpus = Source(list(map(str, paths)), **settings)
    corpus.report()
    return "".join(corpus.pieces(""))


@pytest.mark.parametrize("text", [prose(40), "Un café.\n", "é\n", "=== *** ---\n$$$ ### é\n"], ids=range(4))
@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "latin-1"])
def test_a_text_reads_the_same_however_it_was_saved(tmp_path, text, encoding, line_end):
    raw = text.replace("\n", line_end).encode(encoding)
    (tmp_path / "a.txt").write_bytes(raw)
    (tmp_path / "b.TXT.gz").write_bytes(gzip.compress(raw))
    assert read_corpus(tmp_path) == "\n".join([text.strip()] * 2)


PACKERS = {".gz": gzip.compress, ".bz2": bz2.compress, ".XZ": lzma.compress, ".zst": zstd.compress}


@pytest.mark.parametrize("ending", PACKERS)
def test_a_compressed_file_reads_as_the_plain_one(tmp_path, ending):
    files = {"a.txt": "Un\ncafé", "b.json": '{"text": "Un"}\n{"text": "café"}', "c.csv": "text\nUn\ncafé"}
    for name, content in files.items():
        (folder := tmp_path / name[0]).mkdir()
        raw, pack = content.encode(), PACKERS[ending]
        (folder / (name + ending)).write_bytes(pack(raw[:4]) + pack(raw[4:]))  # as `cat` joins two archives
        assert read_corpus(folder) == "Un\ncafé"
    for damaged in (pack(prose(50).encode())[:-9], b"This was never compressed."):
        (tmp_path / f"damaged.txt{ending}").write_bytes(damaged)
        with pytest.raises(UserError, match=r"Cannot read .*damaged\.txt"):
            read_corpus(tmp_path / f"damaged.txt{ending}")


@pytest.mark.parametrize("plain", [False, True])
def test_one_byte_of_windows_1252_in_utf_8_is_an_error_that_names_its_line(plain):
    path = ROOT / "tests/inputs/one-bad-byte.csv"
    with pytest.raises(UserError, match=r"on line 5, .*mixes two encodings"):
        read_corpus(path, plain=plain)
    assert "The café was naïve" in read_corpus(path, plain=plain, options=Reading(encoding_errors="replace"))


@pytest.mark.parametrize("text", ["Un café", "£5", "didn’t", "Привет", "Żółć", "好的", "Ok 😀", "Škoda"])
@pytest.mark.parametrize("gap", [b" ", b"\n" * 200], ids=["one line", "far apart"])
@pytest.mark.parametrize("order", [1, -1])
def test_a_mixture_of_encodings_is_an_error(tmp_path, monkeypatch, text, gap, order):
    monkeypatch.setattr("npgpt.text.files.BLOCK", 64)
    (tmp_path / "a.txt").write_bytes(gap.join([text.encode(), "A naïve guest".encode("cp1252")][::order]))
    with pytest.raises(UserError, match="mixes two encodings"):
        read_text(tmp_path / "a.txt")


def test_a_mixture_is_read_as_windows_1252_if_that_is_asked_for(tmp_path):
    (tmp_path / "a.txt").write_bytes("A café for ".encode() + "£5.".encode("cp1252"))
    assert read_text(tmp_path / "a.txt", "cp1252") == "A cafÃ© for £5."
    assert read_corpus(tmp_path, options=Reading(verbatim=True)) == "A cafÃ© for £5."


@pytest.mark.parametrize(
    "text", ["“MINHA\nIRMÃ”", "„Das macht\nSpaß“", "«\xa0Il est\nlà\xa0»", "“Un café…”", "„Ä“", "”HYVÄÄ”"]
)
def test_windows_1252_that_is_partly_valid_utf_8_is_not_altered(tmp_path, text):
    (tmp_path / "a.txt").write_bytes(text.encode("cp1252"))
    assert read_text(tmp_path / "a.txt") == text


@pytest.mark.parametrize("text", ["costs €5", "dziękuję", "CAFÉ", "a → b"])
def test_utf_8_with_one_bad_byte_is_an_error_that_names_its_line(tmp_path, text):
    (tmp_path / "a.txt").write_bytes(f"{text}\n".encode() + b"bad \x92 byte\n")
    with pytest.raises(UserError, match="on line 2,"):
        read_text(tmp_path / "a.txt")


@given(st.lists(st.sampled_from([END_OF_TEXT, "\n", "\n", " ", "word " * 9])), st.integers(1, 200))
def test_only_a_whole_line_of_end_of_text_ends_a_document(parts, size):
    text, expected = "".join(parts), [""]
    for line in text.split("\n"):
        if line.strip() == END_OF_TEXT:
            expected.append("")
        else:
            expected[-1] += line + "\n"
    blocks = [text[start : start + size] for start in range(0, len(text), size)]
    assert ["".join(each).strip() for each in between_end_lines(blocks)] == list(map(str.strip, expected))


@pytest.mark.parametrize("ending", [".txt", ".jsonl"])
def test_a_bounded_reading_takes_a_share_of_each_file(tmp_path, monkeypatch, ending):
    monkeypatch.setattr(source, "SHORTEST_EXCERPT", 10)
    for letter, lines in {"a": 100, "b": 300}.items():
        (tmp_path / (letter + ending)).write_text(f'"{letter * 100}"\n' * lines)
    text = read_corpus(tmp_path, options=Reading(max_characters=4000))
    assert (text.count("a"), text.count("b")) == pytest.approx((1000, 3000), rel=0.05)
    assert read_corpus(tmp_path, options=Reading(max_characters=50_000)) == read_corpus(tmp_path)


def test_a_bounded_reading_takes_short_documents_whole_and_from_all_through():
    texts = [f"{number:010}" for number in range(1000)]
    chosen = "".join(Source(None, texts=texts, options=Reading(max_characters=1000)).pieces("")).split()
    assert len(chosen) in (100, 101) and set(chosen) < set(texts) and chosen[-1] > texts[-20]


@pytest.mark.parametrize("layout", ["texts", "files", "rows", "end lines", "books"])
@pytest.mark.parametrize("seed", range(5))
def test_readings_that_follow_each_other_give_each_character_once(tmp_path, monkeypatch, layout, seed):
    monkeypatch.setattr(source, "SHORTEST_EXCERPT", 150)
    rng, letters = random.Random(seed), map(chr, range(0x4E00, 0x9FFF))
    texts = ["".join(islice(letters, rng.choice([3, 40, 900]))) for _ in range(20)]
    book = "Title\n*** START OF THE PROJECT GUTENBERG EBOOK A ***\n{}\n*** END OF THE PROJECT GUTENBERG"
    files = {
        "texts": {},
        "files": {f"{number}.txt": text for number, text in enumerate(texts)},
        "rows": {"a.jsonl": "\n".join(json.dumps({"text": text}) for text in texts)},
        "end lines": {"a.txt": f"\n{END_OF_TEXT}\n".join(texts)},
        "books": {f"{number}.txt": book.format(text) for number, text in enumerate(texts)},
    }[layout]
    for name, content in files.items():
        (tmp_path / name).write_text(content, encoding="utf-8")

    paths, given = ([str(tmp_path)], None) if files else (None, texts)
    reading, read = None, []
    for most in (500, 2000, None):
        reading = Source(paths, texts=given, options=Reading(max_characters=most), after=reading)
        read += [letter for piece in reading.pieces("") for letter in piece if not letter.isascii()]
        assert most is None or most / 2 < len(read) < most + 300
    assert sorted(read) == sorted("".join(texts))


@pytest.mark.parametrize("sample", [2**19, 2**22])
@pytest.mark.parametrize("name", ["a.txt", "utf-16.txt", "a.txt.gz", "a.jsonl", "a.csv.gz", "a.parquet"])
def test_the_bytes_of_text_are_estimated(tmp_path, monkeypatch, name, sample):
    monkeypatch.setattr("npgpt.corpora.estimates.SAMPLE", sample)
    rng, path = random.Random(0), tmp_path / name
    rows = [{"text": rng.randbytes(250).hex(), "id": rng.randbytes(250).hex()} for _ in range(2000)]
    lines = {
        "txt": [row["text"] for row in rows],
        "jsonl": map(json.dumps, rows),
        "csv": ["text,id", *(",".join(row.values()) for row in rows)],
    }
    if path.suffix == ".parquet":
        pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows), path)
    else:
        raw = "\n".join(lines[name.split(".")[1]]).encode("utf-16" if "16" in name else "utf-8")
        path.write_bytes(PACKERS.get(path.suffix, bytes)(raw))
    assert text_bytes(Pretraining(data=[str(tmp_path)]), None) == pytest.approx(10**6, rel=1 / 3)


def test_texts_in_memory_are_counted():
    assert text_bytes(Pretraining(), ["café", "tea"]) == 8
    assert text_bytes(Pretraining(), None) == len("".join(python_docs()).encode())


def test_another_encoding_can_be_named(tmp_path):
    (tmp_path / "a.txt").write_bytes("Война и мир".encode("koi8-r"))
    assert read_text(tmp_path / "a.txt", "koi8-r") == "Война и мир"


def test_folders_are_searched_and_other_files_are_reported(tmp_path, capsys):
    for name in ["b.txt", "deep/a.md", "cover.png", ".git/config"]:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(name)
    assert read_corpus(tmp_path, tmp_path / "b.txt") == "b.txt\ndeep/a.md"
    assert "cover.png" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("absent.txt", None, "no file or folder"),
        ("empty.txt", b"\n", "no text"),
        ("cut.txt.gz", gzip.compress(b"text" * 99)[:20], "Cannot read"),
        ("binary.txt", bytes(range(256)) + b"\0\0\0", "not text"),
        ("cut.jsonl", b'{"text": "a"}\n\n{"text": "b', "line 3: not JSON Lines"),
        ("other.jsonl", b'{"body": "a"}', "no field 'text', only body"),
        ("number.jsonl", b'{"text": 5}', "line 1: the text must be a string, not 5"),
        ("false.parquet", b"PAR1 and no more", "Cannot read"),
    ],
    ids=range(8),
)
def test_a_bad_file_is_named(tmp_path, name, content, message):
    if content:
        (tmp_path / name).write_bytes(content)
    with pytest.raises(UserError, match=message) as error:
        read_corpus(tmp_path / name)
    assert name in str(error.value)


@pytest.mark.parametrize(
    ("start", "end"),
    [
        (
            "*** START OF THIS PROJECT GUTENBERG EBOOK EMMA ***",
            "*** END OF THIS PROJECT GUTENBERG EBOOK EMMA ***",
        ),
        (
            "***START OF THE PROJECT GUTENBERG EBOOK A LONG\nTITLE***",
            "***END OF THE PROJECT GUTENBERG EBOOK***",
        ),
        ("*** START OF THE PROJECT GUTENBERG EBOOK 1 ***", "End of the Project Gutenberg EBook of Emma"),
    ],
)
def test_gutenbergs_header_and_footer_are_removed(start, end, tmp_path, monkeypatch):
    story = f"{prose(60)}\n\n* * *\n\nThe end."
    book = f"{prose(60, 1)}{start}\n\n{story}\n{end}\nLicence\n"
    (tmp_path / "two.txt").write_text(book + book, "utf-8")
    for block in (7, 100, 1001, 10**6):
        monkeypatch.setattr("npgpt.text.files.BLOCK", block)
        assert read_corpus(tmp_path, encoding="utf-8") == f"{story}\n{story}"


def test_every_novel_is_decoded_exactly_and_loses_only_its_licence(data_dir):
    paths = sorted((data_dir / "books").iterdir())
    assert paths
    for path in paths:
        raw = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
        try:
            expected = raw.decode("utf-8-sig")
        except UnicodeDecodeError:
            expected = raw.decode("cp1252")
        text = read_text(path)
        assert text == expected.replace("\r\n", "\n"), path
        book = read_corpus(path)
        assert "Gutenberg-tm" not in book and "PROJECT GUTENBERG EBOOK" not in book, path
        assert len(text) - len(book) < 22_000, path


TOKENIZERS = [learn_tokenizer([prose(30) + "a  b \n\n"], byte_level) for byte_level in (False, True)]


@given(
    st.lists(
        st.lists(st.sampled_from(["cat", "'s", ".", "é", " ", "  ", "\n", "\t"]), max_size=9), max_size=9
    )
)
def test_pieces_encode_as_the_whole_does(documents):
    whole = "\n".join(text for blocks in documents if (text := "".join(blocks).strip()))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("npgpt.corpora.pieces.PIECE", 45)
        pieces = list(cut_between_words(join(documents, "\n")))
    assert "".join(pieces) == whole and all(len(piece) <= 45 for piece in pieces)
    for tokenizer in TOKENIZERS:
        assert [n for piece in pieces for n in tokenizer.encode_piece(piece)] == tokenizer.encode(whole)


def test_one_long_line_of_utf_8_is_not_taken_for_windows_1252(tmp_path, monkeypatch):
    monkeypatch.setattr("npgpt.text.files.BLOCK", 1000)
    (tmp_path / "a.txt").write_text("語" * 5000, "utf-8")
    assert read_corpus(tmp_path) == "語" * 5000


def test_records_read_as_their_documents(tmp_path, capsys):
    lines = '{"id": 1, " Text": "one\\ntwo"}\r\n\r\n{"text": null}\r\n"three"\r\n{"content": "é"}'
    (tmp_path / "a.json.gz").write_bytes(gzip.compress(lines.encode("utf-8-sig")))
    (tmp_path / "metadata.jsonl").write_text('{"title": "Emma"}')
    assert read_corpus(tmp_path) == "one\ntwo\nthree\né"
    notes = capsys.readouterr().err
    assert "metadata.jsonl" in notes and "a.json.gz: 1" in notes
    assert read_corpus(tmp_path / "metadata.jsonl", field="TITLE") == "Emma"
    assert read_corpus(tmp_path / "metadata.jsonl", plain=True) == '{"title": "Emma"}'


def test_parquet(tmp_path):
    lines = prose(100).splitlines()
    table = pyarrow.table({"id": range(101), "TEXT": [*lines, None]})
    pyarrow.parquet.write_table(table, tmp_path / "a.parquet", row_group_size=30)
    assert read_corpus(tmp_path) == "\n".join(lines)


@pytest.mark.parametrize(("filler", "count"), [(None, 1500), ("", 1500), ("n/a", 40), ([], 40)])
def test_unused_prose_that_starts_late_is_a_warning(tmp_path, capsys, filler, count):
    summary = "What the story is about."
    summaries = [filler] * count + [[summary] if filler == [] else summary] * 60
    table = pyarrow.table({"text": ["A story."] * len(summaries), "summary": summaries})
    pyarrow.parquet.write_table(table, tmp_path / "a.parquet")
    assert read_corpus(tmp_path / "a.parquet") == "\n".join(["A story."] * len(summaries))
    assert "the text in 'summary' is not used" in capsys.readouterr().err


def test_a_record_past_the_limit(tmp_path, monkeypatch):
    monkeypatch.setattr("npgpt.text.files.LONGEST_LINE", 20)
    (tmp_path / "a.jsonl").write_text('"short"\n"' + "long" * 9 + '"')
    with pytest.raises(UserError, match="line 2 is past the limit of 20"):
        read_corpus(tmp_path / "a.jsonl")


def test_the_demo_task_is_balanced_and_tested_on_unseen_text():
    corpus, dev = "\n".join(python_docs()), demo_rows("dev")
    assert len(corpus) > 500_000
    assert sum(label == "backwards" for _, label in dev) == len(dev) // 2 > 100
    assert not set(dev) & set(demo_rows("train"))
    assert sum(text[1:] in corpus for text, _ in dev) < 0.02 * len(dev)


def test_reading_a_file_as_windows_1252_is_said(tmp_path, capsys):
    (tmp_path / "old.txt").write_bytes("Un café.".encode("latin-1"))
    read_text(tmp_path / "old.txt")
    assert "old.txt is not UTF-8" in capsys.readouterr().err


@given(st.text(st.characters(codec="utf-8", exclude_characters="\0\r\ufeff")))
def test_utf_8_is_never_taken_for_anything_else(tmp_path_factory, text):
    path = tmp_path_factory.getbasetemp() / "any.txt"
    for repeated in (text, f"=SUM(A1),$x^$ {text}\n" * 50):
        path.write_bytes(repeated.encode())
        assert read_text(path) == repeated


def test_a_folder_gives_its_texts_or_its_records_whichever_are_larger(tmp_path, capsys):
    (tmp_path / "README.md").write_text("About the corpus, at some length.")
    (tmp_path / "a.jsonl").write_text("[1, 2]")
    assert read_corpus(tmp_path).startswith("About") and "a.jsonl" in capsys.readouterr().err
    (tmp_path / "a.jsonl").write_text('{"text": "A document."}\n' * 2)
    assert read_corpus(tmp_path) == "A document.\nA document." and "README.md" in capsys.readouterr().err


def test_a_field_that_is_named_is_never_ignored(tmp_path):
    (tmp_path / "a.json").write_text('{"body": "A document."}')
    assert read_corpus(tmp_path / "a.json", field="body") == "A document."
    with pytest.raises(UserError, match="--text"):
        read_corpus(tmp_path, field="title")


@pytest.mark.parametrize(
    ("name", "content", "field"),
    [
        ("a.csv", 'id,Text\n1,"One, ""two""."\n2,\n3,Three.\n', None),
        ("a.csv", 'content\n"One, ""two""."\nThree.\n', None),
        ("a.tsv", 'text\tstory\nx\tOne, "two".\ny\tThree.\n', "story"),
        ("a.json", '[\n "One, \\"two\\".",\n "Three."\n]', None),
        ("a.json", '[{"a": {"b": "One, \\"two\\"."}}, {"a": {"b": "Three."}}]', "a.b"),
    ],
    ids=range(5),
)
def test_a_table_gives_one_column(tmp_path, name, content, field):
    (tmp_path / name).write_text(content)
    (tmp_path / "config.json").write_text("{ not even JSON")
    for path in (tmp_path, tmp_path / name):
        assert read_corpus(path, field=field) == 'One, "two".\nThree.'
    assert read_corpus(tmp_path / name, options=Reading(records_only=True)) == content.strip()


def test_hard_wrapped_lines_are_noticed_and_joined(tmp_path, monkeypatch):
    paragraphs = [" ".join(prose(30, seed).lower().split()) for seed in range(3)]
    wrapped = "\n\n".join(textwrap.fill(paragraph, 70) for paragraph in paragraphs)
    (tmp_path / "a.txt").write_text(wrapped, "utf-8")
    assert (
        looks_wrapped(wrapped) and not looks_wrapped(prose(100)) and not looks_wrapped("\n".join(paragraphs))
    )
    for block in (7, 71, 10**6):
        monkeypatch.setattr("npgpt.text.files.BLOCK", block)
        assert read_corpus(tmp_path, encoding="utf-8", options=Documents(unwrap=True)) == "\n\n".join(
            paragraphs
        )


def test_much_text_outside_gutenbergs_markers_is_reported(tmp_path, capsys):
    (tmp_path / "a.txt").write_text(f"One.\nEnd of the Project Gutenberg EBook\n{prose(2000)}", "utf-8")
    assert (
        read_corpus(tmp_path) == "One." and "outside Project Gutenberg's markers" in capsys.readouterr().err
    )


def test_an_encoding_is_named_once_however_often_the_file_is_read(tmp_path, capsys):
    (tmp_path / "a.txt").write_bytes("A café, and a naïve guest.".encode("cp1252"))
    text = Source([str(tmp_path)])
    assert list(text.pieces("")) == list(text.pieces("")) == ["A café, and a naïve guest."]
    assert capsys.readouterr().err.count("Windows-1252") == 1


def test_a_folder_of_texts_is_read_beside_a_folder_of_tables(tmp_path):
    files = {"books/a.txt": "A novel.", "reviews/a.jsonl": '{"text": "A much longer review."}'}
    for name, content in files.items():
        (tmp_path / name).parent.mkdir()
        (tmp_path / name).write_text(content)
    source = Source([str(tmp_path / "reviews"), str(tmp_path / "books")])
    assert "".join(source.pieces("Reading")) == "A much longer review.\nA novel."
