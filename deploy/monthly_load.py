"""The monthly load that the containers run: a service with libraries' loans, and the right sums."""

import http.server
import ssl
import threading
from collections.abc import Iterator
from contextlib import contextmanager

LIBRARIES = 48
LOANS_EACH = 250_000
# So many groups do not fit into a worker's memory.
BOOKS = 3_000_017
FIRST_ISBN = 9_780_000_000_000
STRIDE = 7919

# The rate leaves time for what is done to the pods meanwhile.
JOB = """
timezone = "Asia/Seoul"
[databases]
app = "${APP_URL}"

[[step]]
name = "download"
read = { table = "library" }
process = { download = { url = "${SERVICE}/{code}", to = "${BUCKET}/downloads/{code}.csv" } }

[[step]]
name = "sum"
partition = { count = 24 }
rate = 150000
read = { files = "${BUCKET}/downloads/*.csv", columns = { isbn = {}, loans = { type = "integer" } } }
write = { table = "book", group_by = ["isbn"], aggregate = { loans = "sum(loans)" } }

[[step]]
name = "zone"
assert = "SELECT extract(timezone_hour FROM now()) = 9"

[[step]]
name = "delete"
read = { paths = "${BUCKET}/downloads/*.csv" }
process = { delete_file = { path = "{path}", root = "${BUCKET}/downloads" } }
"""
# `book` has no key, so that a repeat shows.
TABLES = f"""
CREATE TABLE library AS SELECT generate_series(0, {LIBRARIES - 1}) AS code;
ALTER TABLE library ADD PRIMARY KEY (code);
CREATE TABLE book (isbn text, loans bigint)
"""
RIGHT_SUMS = f"""
SELECT ({FIRST_ISBN} + n * {STRIDE} % {BOOKS})::text, sum(n % 5 + 1)
FROM generate_series(0::bigint, {LIBRARIES * LOANS_EACH - 1}) AS n GROUP BY 1
"""
COUNT_WRONG_SUMS = f"""
WITH right_sums AS ({RIGHT_SUMS})
SELECT count(*) FROM ((TABLE book EXCEPT ALL TABLE right_sums)
                      UNION ALL (TABLE right_sums EXCEPT ALL TABLE book)) AS wrong
"""


class Catalogue(http.server.BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        first = int(self.path[1:]) * LOANS_EACH
        loans = range(first, first + LOANS_EACH)
        lines = [f"{FIRST_ISBN + n * STRIDE % BOOKS},{n % 5 + 1}\n" for n in loans]
        body = "".join(["isbn,loans\n", *lines]).encode()
        self.send_response(200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, format: str, *args: object) -> None:
        pass


@contextmanager
def service(certificates: str) -> Iterator[str]:
    """Gives its URL, which has a name to resolve and a certificate to check."""
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(f"{certificates}/server.crt", f"{certificates}/server.key")
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Catalogue) as server:
        server.socket = tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"https://localhost:{server.server_port}"
        server.shutdown()
