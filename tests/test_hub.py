"""Pretrained weights are downloaded once, and then read from the cache with no request."""

import hashlib
import json
import os
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import safetensors.torch
import timm

SCRIPT = """
import sys
from urllib.request import urlopen
from gigaseg.models.encoder import Encoder
from gigaseg.runtimes.upernet_checkpoint import checkpoint_files

for phase in ("empty", "cached"):
    urlopen(f"{sys.argv[1]}/phase/{phase}")
    encoder = Encoder("resnet18.a1_in1k", 3, 8, pretrained=True)
    fetch = checkpoint_files("someone/upernet")
    print(encoder.body.conv1.weight.unique().item(), fetch("config.json").read_text())
    assert fetch("preprocessor_config.json") is None
"""


def test_cached_weights_cause_no_request(tmp_path):
    weights = timm.create_model("resnet18").state_dict()
    weights["conv1.weight"].fill_(0.25)
    files = {"model.safetensors": safetensors.torch.save(weights), "config.json": b"{}"}
    paths = []

    class Hub(BaseHTTPRequestHandler):
        def do_HEAD(self):
            paths.append(self.path)
            is_marker = self.path.startswith("/phase/")
            content = b"" if is_marker else files.get(self.path.rpartition("/")[2])
            self.send_response(404 if content is None else 200)
            if content is None:
                self.send_header("X-Error-Code", "EntryNotFound")
                content = json.dumps({"error": "Entry not found"}).encode()
            self.send_header("X-Repo-Commit", "a" * 40)
            self.send_header("ETag", f'"{hashlib.sha256(content).hexdigest()}"')
            self.send_header("Content-Length", str(len(content)))
            self.end_headers()
            if self.command == "GET":
                self.wfile.write(content)

        do_GET = do_HEAD

        def log_message(self, *arguments):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        address = f"http://127.0.0.1:{server.server_port}"
        environment = {key: value for key, value in os.environ.items() if not key.startswith("HF_")}
        environment |= {"HF_HOME": str(tmp_path), "HF_ENDPOINT": address, "no_proxy": "127.0.0.1"}
        result = subprocess.run(
            [sys.executable, "-c", SCRIPT, address], env=environment, capture_output=True, text=True
        )
        server.shutdown()

    assert result.stdout.splitlines() == ["0.25 {}"] * 2, result.stderr
    assert "/timm/resnet18.a1_in1k/resolve/main/model.safetensors" in paths
    assert paths[-1] == "/phase/cached"
