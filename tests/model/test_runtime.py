import subprocess
import sys

PROGRAM = """
import signal
from srrl_app.scoring.scorer import Scorer

signal.signal(signal.SIGINT, lambda *_: print("handled"))
first, second = Scorer.load(), Scorer.load()
first.load_networks()
second.load_networks()
del first, second
signal.raise_signal(signal.SIGINT)
"""


def test_signal_handler_runs_after_scorers_are_released():
    assert subprocess.check_output([sys.executable, "-c", PROGRAM], text=True) == "handled\n"
