#!/usr/bin/env python
"""The same as `gluon-mp pretrain_bert`."""

from gluon_mp.cli import script

if __name__ == "__main__":
    script("pretrain_bert")
