import subprocess
import sys

REMARKS = """
import logging
from absl import logging as absl_logging
from gleason_jax.cli import console

with console.reporting_errors():
    absl_logging.info("As Orbax does.")
    logging.getLogger("gleason_jax.slides").warning("%s has no outlines.", "[red]a\\x1b.tif")
"""


def test_a_logged_remark_shows_once_as_plain_text():
    result = subprocess.run([sys.executable, "-c", REMARKS], capture_output=True, text=True, check=True)
    assert result.stderr == "[red]a\\x1b.tif has no outlines.\n"
