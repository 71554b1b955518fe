"""A real S3 server, SeaweedFS, on loopback ports and with dummy credentials."""

import contextlib
import json
import os
import socket
import subprocess
import time

KEY, SECRET = "testing-key", "testing-secret"
_PORTS = [f"-{s}.port{k}" for s in ("master", "volume", "filer", "s3") for k in ("", ".grpc")]


def _free_ports(count):
    with contextlib.ExitStack() as stack:
        sockets = (socket.create_server(("127.0.0.1", 0)) for _ in range(count))
        return [stack.enter_context(each).getsockname()[1] for each in sockets]


@contextlib.contextmanager
def running(weed, folder):
    """Starts the server. Gives a function that waits for it."""
    ports = dict(zip(_PORTS, _free_ports(len(_PORTS)), strict=True))
    user = {"name": "tests", "credentials": [{"accessKey": KEY, "secretKey": SECRET}]}
    user["actions"] = ["Admin", "Read", "Write", "List"]
    (folder / "s3.json").write_text(json.dumps({"identities": [user]}))
    command = [weed, "server", "-s3", "-ip=127.0.0.1", "-ip.bind=127.0.0.1", f"-dir={folder}"]
    command += ["-master.telemetry=false", "-s3.port.iceberg=0", f"-s3.config={folder}/s3.json"]
    command += ["-volume.max=100", "-master.volumeSizeLimitMB=64", "-volume.minFreeSpace=0"]
    command += ["-master.electionTimeout=1s"]
    command += [f"{flag}={port}" for flag, port in ports.items()]
    with open(folder / "log", "wb") as log:
        server = subprocess.Popen(command, cwd=folder, stdout=log, stderr=log)

    def environment():
        """What points AWS's libraries at the server, and at nothing else."""
        deadline = time.monotonic() + 90
        while not _listens(ports["-s3.port"]):
            if server.poll() is not None or time.monotonic() > deadline:
                raise RuntimeError(f"weed did not start:\n{(folder / 'log').read_text()[-2000:]}")
            time.sleep(0.1)
        return {
            "AWS_ENDPOINT_URL": f"http://127.0.0.1:{ports['-s3.port']}",
            "AWS_ACCESS_KEY_ID": KEY,
            "AWS_SECRET_ACCESS_KEY": SECRET,
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_CONFIG_FILE": os.devnull,
            "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
        }

    try:
        yield environment
    finally:
        server.kill()
        server.wait()
        for name in ("filer", "s3"):
            with contextlib.suppress(FileNotFoundError):
                os.unlink(f"/tmp/seaweedfs-{name}-{ports[f'-{name}.port']}.sock")


def _listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0
