"""`make lab` serves the reader's own copies of the chapters, to root as to anyone."""

import json
import os
import signal
import subprocess
import sys
import time
from urllib.request import ProxyHandler, Request, build_opener

from tools.cache import ROOT


def started(runtime, server, log):
    """Wait for the record that Jupyter writes of its address and its token."""
    for _ in range(600):
        assert server.poll() is None, log.read_text()
        if "Use Control-C" in log.read_text():
            (record,) = runtime.glob("jpserver-*.json")
            return json.loads(record.read_text())
        time.sleep(0.2)
    raise TimeoutError(log.read_text())


def test_make_lab_serves_the_plain_notebooks(site, tmp_path):
    (tmp_path / "html").symlink_to(site)
    # MAKE=true skips the build, and --assume-old the installation: both are done already.
    command = ["make", "lab", f"BUILD={tmp_path}", f"PY={sys.executable}", "MAKE=true"]
    command += ["VENV=.venv", "--assume-old=.venv/.lab", "LAB_OPTIONS=--no-browser --ip=127.0.0.1"]
    folders = {f"JUPYTER_{kind}_DIR": str(tmp_path / kind) for kind in ["RUNTIME", "CONFIG"]}
    log = tmp_path / "log"
    with log.open("w") as output:
        server = subprocess.Popen(
            command,
            cwd=ROOT,
            env=os.environ | folders,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            start_new_session=True,
        )
    try:
        record = started(tmp_path / "RUNTIME", server, log)
        request = Request(
            record["url"] + "api/contents/quickstart.ipynb",
            headers={"Authorization": f"token {record['token']}"},
        )
        with build_opener(ProxyHandler({})).open(request, timeout=60) as response:
            notebook = response.read().decode()
    finally:
        if server.poll() is None:
            os.killpg(server.pid, signal.SIGTERM)
        server.wait(60)
    assert "sr.regress" in notebook
    assert "glue" not in notebook
