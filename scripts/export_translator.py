#!/usr/bin/env python
"""The same as `gluon-mp export_translator`."""

from gluon_mp.cli import script

if __name__ == "__main__":
    script("export_translator")
