#!/usr/bin/env python
"""The same as `gluon-mp finetune_embedder`."""

from gluon_mp.cli import script

if __name__ == "__main__":
    script("finetune_embedder")
