#!/usr/bin/env bash
# An environment with slicer-core (3D Slicer without Qt) and PySide6, in place of its PythonQt.
# It excludes srrl_app, so the tests also show that the module needs only what Slicer ships.
set -euo pipefail

python_version=3.12 # Slicer's own; slicer-core has no wheel for 3.15
pins="slicer-core==5.13.31053.0 vtk==9.6.2 PySide6-Essentials==6.12.1 numpy pytest"
target="${SRRL_SYSTEM_CACHE:-$HOME/.cache/srrl-system}/slicer"

if [ "$(cat "$target/installed" 2>/dev/null)" != "$python_version $pins" ]; then
    rm -rf "$target"
    micromamba create --yes --quiet --prefix "$target" --channel conda-forge \
        "python=$python_version" pip
    # shellcheck disable=SC2086
    "$target/bin/python" -m pip install --quiet --no-compile --root-user-action ignore $pins
    "$target/bin/python" -c "import slicer, PySide6.QtWidgets; slicer.vtkMRMLScene()"
    echo "$python_version $pins" > "$target/installed"
fi
