#!/usr/bin/env python
"""The same as `gluon-mp doctor`."""

from gluon_mp.cli import script

if __name__ == "__main__":
    script("doctor")
