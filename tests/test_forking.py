"""A worker that is forked just after shardkit's threads have done their work."""

import subprocess
import sys

FORKS = """
import os, signal, ssl, threading, time
from shardkit.threads import ThreadPool

def use_openssl(_):
    ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)

for number in range(150):
    with ThreadPool(8) as pool:
        list(pool.map(use_openssl, range(8)))
    time.sleep(number % 20 * 1e-5)
    if not (child := os.fork()):
        signal.alarm(30)
        thread = threading.Thread(target=use_openssl, args=[None])
        thread.start()
        thread.join()
        os._exit(0)
    assert os.waitpid(child, 0)[1] == 0, f"child {number} hung"
"""


def test_it_inherits_no_lock_from_a_thread_that_was_ending():
    done = subprocess.run([sys.executable, "-c", FORKS], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
