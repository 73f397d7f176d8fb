"""Real table servers on loopback."""

import os
import re
import signal
import subprocess
import sysconfig
from pathlib import Path

from safetensors.numpy import save_file

COMMAND = Path(sysconfig.get_path("scripts"), "rowkit-serve")
# Far longer than anything should take, even on a loaded machine.
PATIENCE = 60


def save(path, table, name="w"):
    save_file({name: table}, path)
    return path


class Server:
    def __init__(self, *arguments):
        self.start(*arguments)

    def start(self, *arguments):
        self.arguments = arguments
        self.process = subprocess.Popen([COMMAND, *arguments], stdout=subprocess.PIPE, text=True)
        with self.process.stdout as output:
            self.endpoint = re.fullmatch(r"listening on (\S+:\d+)\n", output.readline())[1]

    def restart(self, *arguments):
        """On the same port, and by default with the same arguments."""
        self.kill()
        self.start(*(arguments or self.arguments), "--listen", self.endpoint)

    def kill(self):
        self.process.kill()
        self.process.wait()

    def freeze(self):
        self.process.send_signal(signal.SIGSTOP)
        os.waitpid(self.process.pid, os.WUNTRACED)

    def thaw(self):
        self.process.send_signal(signal.SIGCONT)


def endpoints(servers):
    return [server.endpoint for server in servers]


def refusal(*arguments):
    """What a server that will not start says."""
    done = subprocess.run([COMMAND, *arguments], capture_output=True, text=True, timeout=PATIENCE)
    assert (done.returncode, done.stdout) == (1, "")
    return done.stderr
