"""dist_sync's scheduler and servers. MXNet's own server unpickles what it is sent."""

import contextlib
import os
import socket
import sys
from pathlib import Path

import mxnet as mx

from gluon_mp.base import mxnet_private
from gluon_mp.base.launched import ERROR_VARIABLE
from gluon_mp.cluster.link import Roster


class SocketActivation:
    """Holds the scheduler's port until a worker of this machine calls, which then keeps calling."""

    def __init__(self, roster: Roster) -> None:
        self._address = roster.scheduler_address
        self._listener = socket.create_server((self._address, roster.scheduler_port))
        self._listener.setblocking(False)

    def is_triggered(self) -> bool:
        """True once. Nothing is read."""
        with contextlib.suppress(OSError):
            for _ in range(128):
                connection, (caller, _) = self._listener.accept()
                connection.close()
                if caller in (self._address, "127.0.0.1"):
                    self.close()
                    return True
        return False

    def close(self) -> None:
        self._listener.close()


def _refuse() -> None:
    """To go on without the optimizer would put sums of gradients in place of the weights."""
    Path(os.environ[ERROR_VARIABLE]).write_text(
        "refuses to unpickle an optimizer. Give the Trainer update_on_kvstore=False", "utf-8"
    )
    os._exit(2)


def _serve(role: str) -> None:
    os.chdir(Path(os.environ[ERROR_VARIABLE]).parent)  # A caller can have it write a profile.
    os.environ["DMLC_ROLE"] = role  # Only now, or MXNet's import would have run its own server.
    mxnet_private.run_server(mx.kv.create("dist"), _refuse)


if __name__ == "__main__":
    _serve(sys.argv[1])
