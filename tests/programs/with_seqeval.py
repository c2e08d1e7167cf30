"""Runs in the peers' environment: pairs of true and predicted sentences in, their F1 out."""

import json
import sys

from seqeval.metrics import f1_score

json.dump([f1_score(*pair, zero_division=0) for pair in json.load(sys.stdin)], sys.stdout)
