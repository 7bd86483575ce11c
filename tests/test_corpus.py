import gzip

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from helpers import prose
from npgpt import UserError
from npgpt.tasks.demo import demo_rows
from npgpt.text.corpus import Corpus, encode_documents, read_documents
from npgpt.text.files import read_text, strip_gutenberg
from npgpt.text.learning import learn_tokenizer
from npgpt.text.python_docs import python_docs


@pytest.mark.parametrize("text", [prose(40), "Un café.\n", "é\n", "=== *** ---\n$$$ ### é\n"], ids=range(4))
@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "latin-1"])
def test_a_text_reads_the_same_however_it_was_saved(tmp_path, text, encoding, line_end):
    raw = text.replace("\n", line_end).encode(encoding)
    (tmp_path / "a.txt").write_bytes(raw)
    (tmp_path / "b.TXT.gz").write_bytes(gzip.compress(raw))
    assert read_documents([str(tmp_path)], None) == [text.strip()] * 2


def test_another_encoding_can_be_named(tmp_path):
    (tmp_path / "a.txt").write_bytes("Война и мир".encode("koi8-r"))
    assert read_text(tmp_path / "a.txt", "koi8-r") == "Война и мир"


def test_folders_are_searched_and_other_files_are_reported(tmp_path, capsys):
    for name in ["b.txt", "deep/a.md", "cover.png", ".git/config"]:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(name)
    assert read_documents([str(tmp_path), str(tmp_path / "b.txt")], None) == ["b.txt", "deep/a.md"]
    assert "cover.png" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("absent.txt", None, "no file or folder"),
        ("empty.txt", b"\n", "no text"),
        ("cut.txt.gz", gzip.compress(b"text" * 99)[:20], "Cannot read"),
        ("binary.txt", bytes(range(256)) + b"\0\0\0", "not text"),
    ],
    ids=range(4),
)
def test_a_bad_file_is_named(tmp_path, name, content, message):
    if content:
        (tmp_path / name).write_bytes(content)
    with pytest.raises(UserError, match=message) as error:
        read_documents([str(tmp_path / name)], None)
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
def test_gutenbergs_header_and_footer_are_removed(start, end):
    book = f"Header\n{start}\n\nThe story.\n\n* * *\n\nThe end.\n{end}\nLicence\n"
    story = "The story.\n\n* * *\n\nThe end."
    assert strip_gutenberg(book) == story
    assert strip_gutenberg(book + book) == f"{story}\n\n{story}"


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
        book = strip_gutenberg(text)
        assert "Gutenberg-tm" not in book and "PROJECT GUTENBERG EBOOK" not in book, path
        assert len(text) - len(book) < 22_000, path


@pytest.mark.parametrize("byte_level", [False, True])
def test_a_line_break_stands_between_documents(byte_level):
    tokenizer = learn_tokenizer(["one two"], byte_level)
    assert tokenizer.decode(encode_documents(["one", "two"], tokenizer)) == "one\ntwo"


@pytest.mark.parametrize("length", [18, 19, 200, 5003])
def test_training_spans_are_contiguous_and_cover_all_but_the_held_out_text(length):
    corpus = Corpus(np.arange(length), context=8)
    spans = corpus.sample(np.random.default_rng(0), 100_000)
    assert (np.diff(spans) == 1).all()
    assert sorted([*np.unique(spans), *corpus.held_out.ravel()]) == list(range(length))


def test_a_corpus_shorter_than_the_context():
    with pytest.raises(UserError, match=r"has 100 tokens.*context of 128"):
        Corpus(np.arange(100), context=128)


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
