"""Scripts that run the notebooks and build the book; the Makefile calls them."""

import atexit
import os
import shutil
import tempfile
from functools import cache, partialmethod
from pathlib import Path


def prepare_kernels():
    """Set the environment that notebook kernels inherit, so that every run gives the same text."""
    os.environ["JUPYTER_PREFER_ENV_PATH"] = "1"  # not a "python3" kernel of the user's own
    os.environ["TQDM_DISABLE"] = "1"  # a progress bar depends on the clock
    os.environ.pop("MPLBACKEND", None)  # any backend but the kernel's own draws nothing
    use_private_sockets()


@cache
def use_private_sockets():
    """Talk to kernels through sockets in a private folder, in place of unencrypted TCP.

    nbval and MyST-NB make their own kernel managers and take no settings for them, so this changes
    the defaults of the class.
    """
    import zmq
    from jupyter_client import KernelManager

    if os.name != "posix" or not zmq.has("ipc"):
        return
    folder = tempfile.mkdtemp()
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    stem = Path(folder) / "k"  # absolute, since a kernel starts in its notebook's folder
    if len(bytes(stem)) + len("-999") <= zmq.IPC_PATH_MAX_LEN:
        defaults = {"transport": "ipc", "ip": str(stem)}
        KernelManager.__init__ = partialmethod(KernelManager.__init__, **defaults)
