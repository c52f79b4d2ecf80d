"""A real S3 server that checks credentials: SeaweedFS, with its data in a temporary folder.

with S3Server("weed") as server:
    bucket = server.new_bucket()  # "s3://bucket-1"
    subprocess.run([...], env=os.environ | server.environment())
"""

import itertools
import json
import shutil
import socket
import subprocess
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

import boto3
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError

# Each user's access key, secret key and rights.
USERS = {
    "admin": ("test-access-key", "test-secret-key", ["Admin", "Read", "Write", "List"]),
    "reader": ("reader-access-key", "reader-secret-key", ["Read", "List"]),
    "stranger": ("stranger-access-key", "stranger-secret-key", ["Read:another-bucket"]),
}
_SERVICES = ("s3", "master", "volume", "filer")


class S3Server:
    """`host` is where the S3 gateway listens; all the other services stay on loopback."""

    def __init__(self, weed, host="127.0.0.1"):
        self.weed, self.host = weed, host
        self.process = None
        self._numbers = itertools.count(1)

    def __enter__(self):
        return self.start()

    def __exit__(self, *error):
        self.stop()

    def start(self):
        self.folder = Path(tempfile.mkdtemp(prefix="s3-"))
        ports = _free_ports([f"{name}.port{kind}" for name in _SERVICES for kind in ("", ".grpc")])
        self._ports, self.port = ports, ports["s3.port"]
        self.endpoint = f"http://{self.host}:{self.port}"
        identities = [
            {"name": name, "credentials": [{"accessKey": key, "secretKey": secret}], "actions": may}
            for name, (key, secret, may) in USERS.items()
        ]
        (self.folder / "users.json").write_text(json.dumps({"identities": identities}))
        flags = ports | {
            "dir": self.folder,
            "ip": "127.0.0.1",
            "ip.bind": "127.0.0.1",
            "master.telemetry": "false",
            "master.telemetry.url": "",
            "master.raftHashicorp": "true",  # The default elects its one master far more slowly.
            "master.electionTimeout": "200ms",
            "master.heartbeatInterval": "100ms",
            "master.volumeSizeLimitMB": 4096,
            "volume.max": 10_000,  # Each bucket takes several volumes, empty until written to.
            "volume.minFreeSpace": "0",
            "filer": "true",
            "filer.localSocket": self.folder / "filer.sock",
            "s3": "true",
            "s3.ip.bind": self.host,
            "s3.config": self.folder / "users.json",
            "s3.localSocket": self.folder / "s3.sock",
            "s3.port.iceberg": 0,
        }
        with (self.folder / "log").open("w") as log:
            self.process = subprocess.Popen(
                [self.weed, "server", *(f"-{name}={value}" for name, value in flags.items())],
                cwd=self.folder,
                env={
                    "HOME": str(self.folder),
                    "TMPDIR": str(self.folder),
                    "AWS_EC2_METADATA_DISABLED": "true",
                    "WEED_MASTER_VOLUME_GROWTH_COPY_1": "1",
                },
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )
        try:
            self._wait_until_writable()
        except BaseException:
            self.stop()
            raise
        return self

    def stop(self):
        self.process.kill()
        self.process.wait()
        shutil.rmtree(self.folder, ignore_errors=True)
        for name in _SERVICES:  # No flag moves these sockets into the folder.
            socket_file = f"/tmp/seaweedfs-{name}-grpc-{self._ports[f'{name}.port.grpc']}.sock"
            Path(socket_file).unlink(missing_ok=True)

    def environment(self, user="admin"):
        """The variables that point a process at this server."""
        key, secret, _ = USERS[user]
        return {
            "AWS_ENDPOINT_URL": self.endpoint,
            "AWS_ACCESS_KEY_ID": key,
            "AWS_SECRET_ACCESS_KEY": secret,
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_EC2_METADATA_DISABLED": "true",
        }

    def client(self):
        """A plain boto3 client, to set up and inspect the store without the code under test."""
        key, secret, _ = USERS["admin"]
        config = Config(retries={"total_max_attempts": 1}, proxies={}, max_pool_connections=16)
        session = boto3.Session(key, secret, region_name="us-east-1")
        return session.client("s3", endpoint_url=self.endpoint, config=config)

    def new_bucket(self):
        name = f"bucket-{next(self._numbers)}"
        self._admin.create_bucket(Bucket=name)
        return f"s3://{name}"

    def _wait_until_writable(self):
        self._admin = self.client()
        deadline = time.monotonic() + 120
        while self.process.poll() is None and time.monotonic() < deadline:
            try:
                if not self._admin.list_buckets().get("Buckets"):
                    self._admin.create_bucket(Bucket="ready")
                # After its first write, SeaweedFS 4.18 holds all others until it is 15 s old.
                for key in ("first", "second"):
                    self._admin.put_object(Bucket="ready", Key=key, Body=bytes(4096))
                return
            except (BotoCoreError, ClientError):
                time.sleep(0.1)
        raise RuntimeError(f"SeaweedFS did not start:\n{(self.folder / 'log').read_text()[-3000:]}")


def _free_ports(names):
    """All are held at once, so that no two are the same."""
    with ExitStack() as stack:
        held = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in names]
        return {name: probe.getsockname()[1] for name, probe in zip(names, held, strict=True)}
