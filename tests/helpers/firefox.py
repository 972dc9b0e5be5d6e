"""A Marionette client for Debian's Firefox, which Playwright cannot drive."""

import json
import socket
import subprocess
import time
from contextlib import contextmanager


def wait_until(condition, timeout_seconds=60):
    """Poll `condition`, and return its first truthy result."""
    deadline = time.monotonic() + timeout_seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, f"the condition was still false after {timeout_seconds} s"
        time.sleep(0.05)
    return result


class Firefox:
    def __init__(self, stream):
        self.stream = stream
        self._receive_message()
        self.send_command("NewSession")

    def _receive_message(self):
        length = b"".join(iter(lambda: self.stream.read(1) or b":", b":"))
        return json.loads(self.stream.read(int(length)))

    def send_command(self, command, **parameters):
        message = json.dumps([0, 0, f"WebDriver:{command}", parameters]).encode()
        self.stream.write(b"%d:%s" % (len(message), message))
        self.stream.flush()
        _, _, error, result = self._receive_message()
        assert not error, error
        return result.get("value") if isinstance(result, dict) else result

    def evaluate_script(self, expression):
        return self.send_command("ExecuteScript", script=f"return {expression}", args=[], sandbox=None)

    def open_page(self, path):
        self.send_command("Navigate", url="about:blank")
        self.send_command("Navigate", url=path.as_uri())
        wait_until(lambda: self.evaluate_script("document.body.classList.contains('ready')"))

    def send_element_command(self, selector, command, **parameters):
        (element,) = self.send_command("FindElement", using="css selector", value=selector).values()
        return self.send_command(command, id=element, **parameters)

    def get_text(self, selector):
        return self.send_element_command(selector, "GetElementText")

    def press_keys(self, keys):
        actions = [{"type": action_type, "value": key} for key in keys for action_type in ("keyDown", "keyUp")]
        self.send_command("PerformActions", actions=[{"type": "key", "id": "keyboard", "actions": actions}])


@contextmanager
def launch_firefox(executable, directory):
    """Yield a client of a headless Firefox, whose profile and downloads are in `directory`."""
    preferences = {"marionette.port": 0, "browser.download.folderList": 2, "browser.download.dir": str(directory)}
    preferences |= {"browser.download.alwaysOpenPanel": False}
    (directory / "user.js").write_text(
        "".join(f"user_pref({json.dumps(item)[1:-1]});\n" for item in preferences.items())
    )
    command = [executable, "--headless", "--marionette", "--no-remote", "--profile", directory]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        try:
            port = directory / "MarionetteActivePort"
            address = "127.0.0.1", int(wait_until(lambda: port.exists() and port.read_text()))
            with socket.create_connection(address, 120) as connection, connection.makefile("rwb") as stream:
                yield Firefox(stream)
        finally:
            process.terminate()
