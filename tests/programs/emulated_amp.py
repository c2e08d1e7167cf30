"""The commands with --dtype float16, on CPUs, which have no float16 matrix product.

Wherever a GPU would hold a value or its gradient in float16, it is rounded to that type here.
"""

import sys

from gluon_mp import cli
from gluon_mp.cluster import job
from gluon_mp.ops.kernels import HALF
from gluon_mp.ops.plain import precision


def emulate(setattr=setattr):
    to_half, from_half = precision.to_half, precision.from_half
    for name in ("to_half", "from_half"):
        setattr(precision, name, lambda values: from_half(to_half(values)))
    setattr(job, "choose_kernels", lambda *_: HALF)


if __name__ == "__main__":
    emulate()
    sys.exit(cli.main())
