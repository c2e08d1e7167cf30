#!/usr/bin/env python
"""The same as `gluon-mp predict`."""

from gluon_mp.cli import script

if __name__ == "__main__":
    script("predict")
