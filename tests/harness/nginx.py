"""A plain round-robin balancer."""

import contextlib
import os
import socket
import subprocess
import tempfile
from pathlib import Path

from tests.harness import programs
from tests.harness.processes import free_port
from tests.harness.waiting import eventually

_SETTINGS = """
daemon off; master_process off; pid nginx.pid; error_log stderr crit; USER
events { worker_connections 4096; }
http {
  access_log off; keepalive_requests 100000000; keepalive_timeout 600s;
  client_body_temp_path t; proxy_temp_path t;
  fastcgi_temp_path t; uwsgi_temp_path t; scgi_temp_path t;
  upstream replicas { SERVERS keepalive 64; }
  server {
    listen 127.0.0.1:PORT;
    location / {
      proxy_pass http://replicas; proxy_http_version 1.1; proxy_set_header Connection "";
      proxy_set_header Host $http_host;
    }
  }
}
"""


class Balancer:
    def __init__(self, url, pid):
        self.url, self.pid = url, pid


@contextlib.asynccontextmanager
async def nginx(*urls):
    port = free_port()

    def accepts():
        assert process.poll() is None, "nginx did not start"
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    servers = " ".join(f"server {url.split('/')[2]};" for url in urls)
    settings = (
        _SETTINGS.replace("SERVERS", servers)
        .replace("PORT", str(port))
        .replace("USER", "user root;" * (os.geteuid() == 0))
    )
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "nginx.conf").write_text(settings)
        program = next(programs.conda("nginx=1.31").parent.glob("sbin/nginx"))
        process = subprocess.Popen(
            [program, "-e", "stderr", "-p", folder, "-c", f"{folder}/nginx.conf"]
        )
        try:
            await eventually(accepts)
            yield Balancer(f"http://127.0.0.1:{port}", process.pid)
        finally:
            process.kill()
            process.wait()
