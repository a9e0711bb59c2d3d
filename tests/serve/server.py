"""The real `tts-ds serve`, in a process of its own."""

import contextlib
import re
import signal
import subprocess
import sys
import threading

from tests.harness.ranks import environment


@contextlib.contextmanager
def running_server(model, *flags, key=""):
    """Yield its address, and its process, whose `log` grows with the lines that it writes."""
    words = [sys.executable, "-m", "tts_ds", "serve", str(model), "--port", "0", *flags]
    process = subprocess.Popen(words, env=environment(TTS_DS_API_KEY=key), stderr=subprocess.PIPE, text=True)
    try:
        process.log = []
        for line in process.stderr:
            process.log.append(line)
            if found := re.search(r"http://\S+", line):
                break
        assert found, process.log
        threading.Thread(target=lambda: [process.log.append(line) for line in process.stderr], daemon=True).start()
        yield found[0], process
        process.send_signal(signal.SIGINT)
        assert process.wait(30) == 0, process.log
    finally:
        process.kill()
