#!/usr/bin/env bash
# Put Azure's emulator in .tools/bin, where the tests find it, unless there is one already.
set -euo pipefail
cd "$(dirname "$0")/.."

if [ -x .tools/bin/azurite-blob ] || command -v azurite-blob >/dev/null; then
    exit 0
fi
if ! command -v npm >/dev/null; then
    echo "error: Azurite is not installed. Put azurite-blob on the PATH, or npm to install it." >&2
    exit 1
fi
# Later releases need Node.js 22.
npm install --silent --no-audit --no-fund --ignore-scripts --prefix .tools/azurite azurite@3.35.0
mkdir -p .tools/bin
ln -sf ../azurite/node_modules/.bin/azurite-blob .tools/bin/azurite-blob
