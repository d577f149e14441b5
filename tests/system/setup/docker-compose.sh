#!/usr/bin/env bash
# Installs Docker Compose from conda-forge. It checks a compose file without a Docker engine.
set -euo pipefail

target="${SRRL_SYSTEM_CACHE:-$HOME/.cache/srrl-system}/docker-compose"
[ -x "$target/bin/docker-compose" ] && exit 0

micromamba create --yes --quiet --prefix "$target" --channel conda-forge docker-compose
