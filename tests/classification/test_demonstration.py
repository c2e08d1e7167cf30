import pytest

from support.commands import ROOT, events, finish, start


@pytest.mark.hub
def test_the_demonstration(tmp_path):
    out, err = finish(start("", [ROOT / "scripts/finetune_bert.py"], cwd=tmp_path), seconds=900)
    assert "model-written, model-labelled" in err.splitlines()[0] and "Warning" not in err
    assert len(out.splitlines()) > 3
    assert events(tmp_path / "output_dir", "valid")[-1]["accuracy"] > 0.7
