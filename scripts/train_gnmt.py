#!/usr/bin/env python
"""The same as `gluon-mp train_gnmt`."""

from gluon_mp.cli import script

if __name__ == "__main__":
    script("train_gnmt")
