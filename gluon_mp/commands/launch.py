"""The `launch` command: a user's own program, as every worker of a job."""

import dataclasses
import hashlib
import json
import shutil
from collections.abc import Sequence
from dataclasses import dataclass

from gluon_mp.base.errors import UserError
from gluon_mp.base.launched import LAUNCHED_VARIABLE
from gluon_mp.cluster import visible_gpus
from gluon_mp.cluster.devices import gpu_ids, own_gpus
from gluon_mp.cluster.flags import ClusterFlags, DeviceFlags
from gluon_mp.cluster.launcher import Program, supervise
from gluon_mp.cluster.topology import find_topology
from gluon_mp.config.given import parse


@dataclass(frozen=True)
class Flags:
    """Run your own loop as each worker of a job. Name it after --, as in: -- python loop.py"""

    cluster: ClusterFlags = ClusterFlags()


def main(argv: Sequence[str]) -> None:
    end = argv.index("--") if "--" in argv else len(argv)
    flags = parse("launch", argv[:end], Flags)
    command = list(argv[end + 1 :])
    if not command:
        raise UserError("Name the program, as in: gluon-mp launch --processes 2 -- python loop.py")
    if not shutil.which(command[0]):
        raise UserError(
            f"There is no program {command[0]} to run. A script needs its interpreter, as in: "
            "-- python loop.py"
        )
    devices = DeviceFlags(**dataclasses.asdict(flags.cluster))
    gpus = gpu_ids(devices)

    def variables(index: int, sharers: int) -> dict[str, str]:
        if not gpus:
            return {LAUNCHED_VARIABLE: "1"}
        own = visible_gpus.entries(own_gpus(gpus, index, sharers))
        return {LAUNCHED_VARIABLE: "1", visible_gpus.VISIBLE_VARIABLE: ",".join(own)}

    place = find_topology(devices)._replace(gpus=visible_gpus.identities(gpus))
    # Arguments may hold secrets. Only the interpreter may be elsewhere on another machine.
    digest = hashlib.sha256(json.dumps(command[1:]).encode()).hexdigest()[:12]
    identity = {"the command": "launch", "the digest of the program's arguments": digest}
    supervise(Program(command, variables, False, identity), place, devices.timeout)
