"""Create a virtual environment in which `monailabel start_server` runs this app.

python apps/srrl/install.py .venv-monailabel
"""

import argparse
import os
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

INSTALL_SCRIPT = Path(__file__).resolve().parents[2] / "scripts" / "install_packages.py"
# MONAI Label needs pydicom-seg, whose last release imports a module that pydicom 3 renamed.
RENAMED_MODULE = "pydicom/_storage_sopclass_uids.py"


def install_environment(environment: Path) -> None:
    if not (environment / "pyvenv.cfg").exists():
        venv.create(environment, symlinks=os.name != "nt", with_pip=True)
    paths = sysconfig.get_paths("venv", vars={"base": environment, "platbase": environment})
    arguments = ["--editable", "--extra", "train", "--group", "monailabel"]
    for command in (
        [INSTALL_SCRIPT, *arguments],
        # With pip: this wheel's data directory is misnamed, and uv would not install its command.
        ["-m", "pip", "install", "--quiet", "--no-deps", "monailabel==0.8.5"],
    ):
        if status := subprocess.call([Path(paths["scripts"], "python"), *command]):
            sys.exit(status)
    Path(paths["purelib"], RENAMED_MODULE).write_text("from pydicom.uid import *\n")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("environment", type=Path, help="the directory of the virtual environment")
    install_environment(parser.parse_args().environment.resolve())
