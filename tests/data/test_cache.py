import errno
from pathlib import Path

import pytest

from gluon_mp.base.errors import RunStopped
from gluon_mp.data.cache import cache_root, cached_folder
from gluon_mp.tasks.translation import vocabulary_choice

from support.corpora import pairs, write_pairs


@pytest.mark.parametrize("damaged", ["first.ids", "checksums.json"])
def test_a_file_of_zeros_is_built_again(damaged):
    built = []

    def build(folder):
        built.append((folder / "first.ids").write_bytes(b"1234"))

    path = cached_folder("test", damaged, build) / damaged
    cached_folder("test", damaged, build)
    path.write_bytes(bytes(path.stat().st_size))
    assert (cached_folder("test", damaged, build) / "first.ids").read_bytes() == b"1234"
    assert len(built) == 2


def test_a_full_disk_is_named_and_gets_its_room_back():
    def build(folder):
        (folder / "first.ids").write_bytes(b"1234")
        raise OSError(errno.ENOSPC, "No space left on device")

    with pytest.raises(RunStopped, match=f"{cache_root()} .* No space left.*GLUON_MP_CACHE"):
        cached_folder("full", 0, build)
    assert not list((cache_root() / "full").rglob("*.ids"))


def test_no_entry_outlives_a_change_of_its_source(run, monkeypatch):
    write_pairs(Path("mine"), pairs(20, 77))
    source, learn = Path("mine.en"), vocabulary_choice.learn_words
    text = source.read_text()

    def while_it_is_edited(*args):
        source.write_text(text.replace("cat", "edited"))
        learnt = learn(*args)
        source.write_text(text)
        return learnt

    with monkeypatch.context() as patch:
        patch.setattr(vocabulary_choice, "learn_words", while_it_is_edited)
        assert "mine.en was changed while" in run.train("gnmt", "--train mine", 2).err
    run.train("gnmt", "--train mine --max_updates 0")
    words = next(Path("run").glob("vocab.src.*")).read_text()
    assert "cat" in words and "edited" not in words
