#!/usr/bin/env python
"""The same as `gluon-mp train_transformer`."""

from gluon_mp.cli import script

if __name__ == "__main__":
    script("train_transformer")
