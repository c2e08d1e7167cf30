#!/usr/bin/env python
"""The same as `gluon-mp evaluate`."""

from gluon_mp.cli import script

if __name__ == "__main__":
    script("evaluate")
