"""Install SRRL at the locked versions into the virtual environment that runs this script."""

import argparse
import ast
import compileall
import concurrent.futures
import functools
import hashlib
import importlib.metadata
import os
import re
import subprocess
import sys
import sysconfig
import tempfile
import warnings
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
LOCK_PATH = ROOT / "constraints.txt"
PIP_COMMAND = [sys.executable, "-m", "pip", "--disable-pip-version-check"]
UV_VARIABLE_BY_PIP_OPTION = {"index-url": "UV_DEFAULT_INDEX", "cert": "SSL_CERT_FILE"}


def read_pip_settings() -> dict[str, str]:
    """Return pip's mirror settings as environment variables for uv, which does not read them."""
    lines = subprocess.check_output([*PIP_COMMAND, "config", "list"], text=True).splitlines()
    settings = dict(line.split("=", 1) for line in lines)
    return {
        variable: ast.literal_eval(settings[key])
        for section in ("global", "install", ":env:")  # in ascending precedence
        for option, variable in UV_VARIABLE_BY_PIP_OPTION.items()
        if (key := f"{section}.{option}") in settings
    }


def list_installed_locked_packages() -> list[str]:
    """Return the installed packages of the lock file, which include those of earlier extras."""
    locked_names = re.findall(r"^([\w-]+)==", LOCK_PATH.read_text(), re.MULTILINE)
    return [name for name in locked_names if any(importlib.metadata.distributions(name=name))]


def install_packages(uv_arguments: list[str]) -> None:
    with tempfile.TemporaryDirectory() as uv_directory:
        locked = ["--constraint", str(LOCK_PATH)]
        subprocess.run(
            [*PIP_COMMAND, "install", "--quiet", *locked, "--target", uv_directory, "uv"],
            check=True,
        )
        command = [str(Path(uv_directory, "bin", "uv")), "pip", "install", *locked]
        command += ["--python", sys.executable, "--requirements", "pyproject.toml"]
        command += [*uv_arguments, *list_installed_locked_packages()]
        subprocess.run(command, cwd=ROOT, env=read_pip_settings() | os.environ, check=True)


def compile_bytecode() -> None:
    """Replace uv's --compile-bytecode, which adds 80 MB for modules that are never imported."""
    excluded_pattern = re.compile(r"site-packages.*\W(tests|fontTools)\W")
    compile_directory = functools.partial(
        compileall.compile_dir, maxlevels=0, rx=excluded_pattern, quiet=2
    )
    directories = {str(path.parent) for path in Path(sysconfig.get_path("purelib")).rglob("*.py")}
    # Subinterpreters, because compileall's worker processes can outlive a Ctrl+C.
    with concurrent.futures.InterpreterPoolExecutor(
        os.process_cpu_count(), initializer=warnings.simplefilter, initargs=("ignore",)
    ) as pool:
        list(pool.map(compile_directory, directories))


def parse_uv_arguments() -> list[str]:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--editable", action="store_true", help="link to the checkout's source")
    parser.add_argument("--extra", action="append", default=[], help="train or cluster")
    parser.add_argument("--all-extras", action="store_true", help="every extra")
    parser.add_argument("--group", action="append", default=[], help="test or dev")
    options = parser.parse_args()
    return [
        *(["--editable", "."] if options.editable else ["--reinstall-package=srrl-app", "."]),
        *(["--all-extras"] if options.all_extras else [f"--extra={x}" for x in options.extra]),
        *(f"--group={name}" for name in options.group),
    ]


def main() -> None:
    if sys.version_info < (3, 15):  # noqa: UP036 (an older environment can run this script)
        sys.exit(f"{sys.prefix} has an older Python. Delete it, and create it with Python 3.15.")
    if sys.prefix == sys.base_prefix:
        sys.exit(f"{sys.executable} is not in a virtual environment. Run scripts/install instead.")
    uv_arguments = parse_uv_arguments()
    inputs = (ROOT, (ROOT / "pyproject.toml").read_bytes(), LOCK_PATH.read_bytes())
    fingerprint = hashlib.sha256(repr(inputs).encode()).hexdigest()
    # The commands that already ran on these inputs. Repeating an editable install needs no
    # network; any other install copies the source, which may have changed.
    log_path = Path(sys.prefix, "srrl-installs.log")
    entries = log_path.read_text().splitlines() if log_path.exists() else []
    entries = [entry for entry in entries if entry.startswith(fingerprint)]
    new_entry = f"{fingerprint} {uv_arguments}"
    is_editable = "--editable" in uv_arguments
    if is_editable and new_entry in entries:
        return
    print(f"Installing into {sys.prefix}...", file=sys.stderr)
    install_packages(uv_arguments)
    compile_bytecode()
    log_path.write_text("\n".join([*entries, new_entry] if is_editable else []))


if __name__ == "__main__":
    try:
        main()
    except subprocess.CalledProcessError as error:  # pip or uv has printed the cause
        sys.exit(error.returncode)
    except KeyboardInterrupt:
        sys.exit(130)
