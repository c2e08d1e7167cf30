import gzip
import stat

import pytest

from gluon_mp.data.output import open_output


def test_two_writers_of_one_file_leave_one_whole_result(tmp_path):
    with open_output(tmp_path / "out") as first:
        first.write(b"first " * 9999)
        with open_output(tmp_path / "out") as second:
            second.write(b"second")
        assert (tmp_path / "out").read_bytes() == b"second"
        first.write(b"end")
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"first " * 9999 + b"end"]


@pytest.mark.parametrize("mode", [0o600, 0o640, 0o444])
def test_a_file_keeps_its_mode_and_is_never_more_open(tmp_path, mode):
    (path := tmp_path / "out").touch()
    path.chmod(mode)
    with open_output(path) as file:
        file.write(b"secret")
        assert not any(other.stat().st_mode & 0o077 & ~mode for other in tmp_path.iterdir())
    assert stat.S_IMODE(path.stat().st_mode) == mode and path.read_bytes() == b"secret"


def test_a_name_that_ends_in_gz_gets_gzip(run, reviews):
    line = f"predict --model {run.reference('bert')} --input {reviews}/valid.tsv"
    assert "Warning" not in run(f"{line} --output out.tsv.gz").err
    with gzip.open("out.tsv.gz", "rt") as file:
        assert file.read() == run(line).out
