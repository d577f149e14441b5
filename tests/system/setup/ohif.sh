#!/usr/bin/env bash
# Installs the pinned OHIF build with the product's own command.
set -euo pipefail

SRRL_VIEWER="${SRRL_SYSTEM_CACHE:-$HOME/.cache/srrl-system}/viewer" python -m srrl_app install-viewer
