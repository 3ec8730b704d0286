"""A job that ends its reader. It has a module of its own, which a reader loads quickly."""

import os
import signal


def crash(*_):
    os.kill(os.getpid(), signal.SIGKILL)
