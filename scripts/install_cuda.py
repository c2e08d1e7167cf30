#!/usr/bin/env python
"""The same as `gluon-mp install_cuda`."""

from gluon_mp.cli import script

if __name__ == "__main__":
    script("install_cuda")
