import errno

import pytest

from gluon_mp.base.errors import RunStopped
from gluon_mp.data.cache import cache_root, cached_folder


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
