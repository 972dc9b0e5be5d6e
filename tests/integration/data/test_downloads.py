"""Built-in datasets through torchvision's real downloader, from a server on the loopback interface."""

import gzip
import hashlib
import socket
import struct
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Event, Thread

import numpy as np
import pytest
from helpers.errors import get_error_message
from torchvision import datasets

from deepcurl.data.sources import downloads

IMAGES = np.arange(3 * 4 * 4, dtype=np.uint8).reshape(3, 4, 4)
FILES = {
    "images-idx3-ubyte.gz": gzip.compress(struct.pack(">4i", 0x803, *IMAGES.shape) + IMAGES.tobytes()),
    "labels-idx1-ubyte.gz": gzip.compress(struct.pack(">2i3B", 0x801, 3, 7, 0, 7)),
}


class RequestHandler(BaseHTTPRequestHandler):
    """`server.stall` is the part of the response before which it stops sending, or None."""

    def do_GET(self):
        content = FILES.get(self.path.partition("-")[2], b"content")
        if self.server.stall != "headers":
            self.send_response(200)
            self.send_header("Content-Length", str(len(content)))
            self.end_headers()
        if self.server.stall:
            self.server.stop_event.wait(60)
        else:
            self.wfile.write(content)

    def log_message(self, *arguments):
        pass


@pytest.fixture
def server(tmp_path, monkeypatch):
    with ThreadingHTTPServer(("127.0.0.1", 0), RequestHandler) as server:
        server.stall, server.stop_event = None, Event()
        url = f"http://127.0.0.1:{server.server_port}/"
        checksums = {name: hashlib.md5(content).hexdigest() for name, content in FILES.items()}
        resources = [(f"{split}-{name}", checksums[name]) for split in ("train", "t10k") for name in FILES]
        monkeypatch.setenv("DEEPCURL_CACHE", str(tmp_path))
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setattr(datasets.MNIST, "mirrors", [url])
        monkeypatch.setattr(datasets.MNIST, "resources", resources)
        monkeypatch.setattr(datasets.CIFAR10, "url", url + "cifar.tar.gz")
        monkeypatch.setattr(downloads, "VOTES_URL", url + "votes.npy")
        Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.stop_event.set()
        server.shutdown()


@pytest.mark.parametrize("stall", ["headers", "body"])
@pytest.mark.parametrize("name", ["mnist", "cifar10", "cifar10h"])
def test_stalled_download_times_out(server, monkeypatch, tmp_path, name, stall):
    monkeypatch.setattr(downloads, "TIMEOUT_SECONDS", 0.1)
    server.stall = stall
    message = (
        get_error_message(downloads.download_cifar10h_votes)
        if name == "cifar10h"
        else get_error_message(downloads.download_split, name, True)
    )
    assert f"cannot download {name} into {tmp_path}" in message and "timed out" in message
    assert not (tmp_path / name).exists() and socket.getdefaulttimeout() is None


def test_download_succeeds_after_a_timeout(server, monkeypatch):
    with monkeypatch.context() as patched:
        patched.setattr(downloads, "TIMEOUT_SECONDS", 0.1)
        server.stall = "body"
        get_error_message(downloads.download_split, "mnist", True)
    server.stall = None
    with np.load(downloads.download_split("mnist", train=False)) as arrays:
        np.testing.assert_array_equal(arrays["images"], IMAGES)
        assert arrays["labels"].tolist() == [7, 0, 7]
