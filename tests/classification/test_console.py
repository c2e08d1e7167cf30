"""What `finetune_bert` prints, and what it keeps for GluonNLP's users in its log file."""

import re
from pathlib import Path

from support.commands import events


def test_each_validation_is_printed_once_with_one_count_of_epochs(run):
    out, err = run.train("bert", "--epochs 2")
    epochs = [str(event["update"] // 5) for event in events("run", "valid")]
    assert re.findall(r"Epoch (\d), validation", err) == epochs and epochs[-2:] == ["1", "2"]
    best = int(re.search(r"model of update (\d+) is kept", err)[1]) // 5
    assert f"Best model, of epoch {best}." in out and "alidation metrics:" not in out + err
    log = Path("run/finetune_bert.log").read_text()
    assert log.count(" validation metrics:accuracy:") == len(epochs)
    assert f"Best model at epoch {max(best - 1, 0)}. Validation metrics:accuracy:" in log
