#!/usr/bin/env bash
# Installs the stock MONAI Label server with the command that the docs give.
# uv links torch from its cache, so this environment does not download it again.
set -euo pipefail

root="$(cd "$(dirname "$0")/../../.." && pwd)"
python "$root/apps/srrl/install.py" "${SRRL_SYSTEM_CACHE:-$HOME/.cache/srrl-system}/monailabel-server"
