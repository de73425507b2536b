"""Running the real command in a real process."""

import subprocess
import sys

SHARDKIT = [sys.executable, "-m", "shardkit"]


def run(*arguments, status=0, **options):
    """Run `shardkit`, and check its exit status and that it printed no traceback."""
    options.setdefault("text", True)
    result = subprocess.run([*SHARDKIT, *map(str, arguments)], capture_output=True, **options)
    assert result.returncode == status, result.stderr
    assert "Traceback" not in str(result.stderr)
    return result


def python(*arguments, **options):
    """Run a new interpreter, and check that it ends well."""
    command = [sys.executable, *map(str, arguments)]
    result = subprocess.run(command, capture_output=True, text=True, timeout=120, **options)
    assert result.returncode == 0, result.stderr
    return result
