import signal
import subprocess
import sys

import pytest

from tests.command import run

# A command that says where it is, and goes on when it is sent a line. Its thread stands for one that is in XLA.
COMMAND = """
import signal, sys, threading, typer
from gleason_jax.cli import console, signals

signal.signal(signal.SIGINT, signal.default_int_handler)
signals.PATIENCE_SECONDS = float(sys.argv.pop())

def pause(name):
    print(name, flush=True)
    sys.stdin.readline()

def outlive():
    threading.main_thread().join()
    pause("leaving")
    print("left", flush=True)

def command():
    with console.reporting_errors(), console.stoppable():
        threading.Thread(target=outlive).start()
        try:
            print("working", flush=True)
            while not threading.Event().wait(0.01):
                pass
        finally:
            pause("cleaning up")
            print("cleaned up", flush=True)

typer.run(command)
"""


def start(patience):
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    return subprocess.Popen([sys.executable, "-c", COMMAND, str(patience)], text=True, **pipes)


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_more_signals_break_neither_the_clean_up_nor_the_wait_for_threads(stop):
    with start(patience=1000) as process:
        assert process.stdout.readline() == "working\n"
        process.send_signal(stop)
        for pause, end in (("cleaning up\n", "cleaned up\n"), ("leaving\n", "left\n")):
            assert process.stdout.readline() == pause
            process.send_signal(signal.SIGINT)
            process.send_signal(signal.SIGTERM)
            print(file=process.stdin, flush=True)
            assert process.stdout.readline() == end
        assert process.stderr.read().startswith("Stopped.")
    assert process.returncode == 128 + stop


def test_a_later_signal_ends_a_clean_up_that_hangs():
    with start(patience=0) as process:
        for line in ("working\n", "cleaning up\n"):
            assert process.stdout.readline() == line
            process.send_signal(signal.SIGINT)
    assert process.returncode == -signal.SIGINT


def test_a_command_gives_the_handlers_back(tmp_path):
    before = list(map(signal.getsignal, (signal.SIGINT, signal.SIGTERM)))
    assert run("regrade", tmp_path).exit_code == 2
    assert list(map(signal.getsignal, (signal.SIGINT, signal.SIGTERM))) == before
