"""Makes notifications.db and takes its notifications, for notifications.toml. Usage: [PORT]"""

import sqlite3
import sys
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_POST(self) -> None:
        self.rfile.read(int(self.headers["Content-Length"]))
        self.send_response(404 if self.path.endswith("0") else 200)
        self.send_header("Content-Length", "0")
        self.end_headers()

    def log_message(self, format: str, *args: object) -> None:
        pass


def make_database() -> None:
    with sqlite3.connect("notifications.db") as database:
        database.executescript("""
            DROP TABLE IF EXISTS notification;
            CREATE TABLE notification (noti_no INTEGER PRIMARY KEY, user_id INTEGER, message TEXT, sent_at TEXT);
        """)
        rows = [(number, number, f"Your order {number} has shipped") for number in range(1, 1001)]
        database.executemany("INSERT INTO notification VALUES (?, ?, ?, NULL)", rows)


if __name__ == "__main__":
    ThreadingHTTPServer.request_queue_size = 128
    server = ThreadingHTTPServer(("127.0.0.1", int(sys.argv[1]) if sys.argv[1:] else 8099), Handler)
    make_database()
    print(f"serving on port {server.server_port}", flush=True)
    server.serve_forever()
