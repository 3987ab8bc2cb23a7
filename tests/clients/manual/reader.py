"""Does what a reader of a page would do: saves its programs, and types its commands."""

import os
import re
import subprocess
import sys

from support.broker import BINARY, clean_environment, port

from .pages import parts
from .scenes import SCENES

# A program that begins with a comment such as `# publish.py` is to be saved under that name.
FILE_NAME = re.compile(r"(?:#|//) (\w+\.(?:py|java))\n")


def commands(transcript):
    """Each command of a `console` block, with the output that the page shows for it."""
    return re.findall(r"^\$ (.*)\n((?:(?!\$ ).*\n)*)", transcript, re.M)


class Reader:
    """Follows pages with `broker` in place of the one on the default ports."""

    def __init__(self, broker):
        self.broker = broker
        # What a page says, and what stands for it in this test.
        self._stand_ins = {
            "/var/lib/leveret-backups": str(broker.directory / "backups"),
            "/var/lib/leveret": str(broker.data_dir),
            "/srv/leveret": str(broker.directory / "elsewhere"),
            ":5672": f":{broker.port}",
            ":15672": f":{port(broker, 'http')}",
            ":15692": f":{port(broker, 'metrics')}",
        }
        programs = broker.directory / "bin"
        programs.mkdir()
        for name in ("leveret", "rabbitmqctl"):
            (programs / name).symlink_to(BINARY)
        search_path = [str(programs), os.path.dirname(sys.executable), os.environ["PATH"]]
        self._environment = clean_environment(
            LEVERET_DATA_DIR=str(broker.data_dir),
            PATH=os.pathsep.join(search_path),
            no_proxy="*",
            PYTHONWARNINGS="ignore:BlockingConnection is deprecated",
        )

    def follow(self, page):
        """Yields each command, the output that the page shows for it, and the finished process."""
        for kind, text in parts(page):
            if kind == "heading" and (scene := SCENES.get((page.name, text))):
                scene(self.broker)
            elif kind == "console":
                for command, shown in commands(text):
                    yield command, shown, self._type(command)
            elif kind in ("python", "java"):
                self.use_program(text)

    def use_program(self, code):
        """Saves a program that has a name, and runs a Python program that has none."""
        if named := FILE_NAME.match(code):
            (self.broker.directory / named[1]).write_text(self._for_this_broker(code))
        else:
            self.run_python(code)

    def run_python(self, code):
        exec(self._for_this_broker(code), {"__name__": "__main__"})

    def _type(self, command):
        command = self._for_this_broker(command.removeprefix("docker exec leveret "))
        result = subprocess.run(
            ["sh", "-c", command],
            cwd=self.broker.directory,
            env=self._environment,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            timeout=30,
        )
        for on_the_page, here in self._stand_ins.items():
            result.stdout = result.stdout.replace(here, on_the_page)
        return result

    def _for_this_broker(self, text):
        pattern = "|".join(map(re.escape, self._stand_ins))
        return re.sub(pattern, lambda found: self._stand_ins[found[0]], text)
