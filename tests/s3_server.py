"""moto's S3 on loopback, which notes each request and can be told to fail some. python s3_server.py PORT FOLDER

The file `faults` in the folder holds a kind (503, timeout or denied), how often it strikes, and a pattern of requests.
"""

import logging
import re
import socket
import sys
from itertools import count
from pathlib import Path

from moto.server import create_backend_app
from werkzeug.serving import make_server

ERRORS = {"503": ("503 Slow Down", "SlowDown"), "denied": ("403 Forbidden", "AccessDenied")}
port, folder = int(sys.argv[1]), Path(sys.argv[2])
store = create_backend_app("s3")
serial = count(1)


def application(environ, respond):
    method = "COPY" if "HTTP_X_AMZ_COPY_SOURCE" in environ else environ["REQUEST_METHOD"]
    request = f"{method} {environ['RAW_URI']}"
    kind, every, pattern = (folder / "faults").read_text().split(" ", 2)
    strikes = re.search(pattern, request) and next(serial) % int(every) == 0
    with (folder / "requests").open("a") as log:
        log.write(f"{kind if strikes else 'ok'} {request}\n")
    if not strikes:
        return store(environ, respond)
    environ["wsgi.input"].read(int(environ.get("CONTENT_LENGTH") or 0))
    if kind == "timeout":  # As a gateway that gives up: no answer comes.
        environ["werkzeug.socket"].shutdown(socket.SHUT_RDWR)
    status, code = ERRORS.get(kind, ERRORS["503"])
    respond(status, [("Content-Type", "application/xml")])
    return [] if method == "HEAD" else [f"<Error><Code>{code}</Code><Message>planted</Message></Error>".encode()]


logging.getLogger("werkzeug").setLevel(logging.CRITICAL)
make_server("127.0.0.1", port, application, threaded=True).serve_forever()
