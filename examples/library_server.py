"""Makes library.db and serves made-up catalogues, for monthly-load.toml. Usage: [PORT]"""

import sqlite3
import sys
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

LIBRARIES = 12
BOOKS = 1000


def catalogue(library: int) -> bytes:
    lines = ["번호,도서명,ISBN,대출건수"]
    for row in range(BOOKS):
        isbn = "미상" if row % 100 == 99 else 9788900000000 + row
        lines.append(f'{row + 1},"책 {row}, 상권",{isbn},{(row + library) % 10}')
    return "\r\n".join(lines).encode("cp949")


class Handler(BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        body = catalogue(int(self.path.strip("/")))
        self.send_response(200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, format: str, *args: object) -> None:
        pass


def make_database(port: int) -> None:
    with sqlite3.connect("library.db") as database:
        database.executescript("""
            CREATE TABLE IF NOT EXISTS library (code TEXT NOT NULL PRIMARY KEY, url TEXT);
            CREATE TABLE IF NOT EXISTS book (isbn TEXT PRIMARY KEY, loan_cnt INTEGER);
            CREATE TABLE IF NOT EXISTS required_update (isbn TEXT PRIMARY KEY, loan_cnt INTEGER);
        """)
        libraries = [(f"L{n:03}", f"http://127.0.0.1:{port}/{n}") for n in range(LIBRARIES)]
        database.executemany("REPLACE INTO library VALUES (?, ?)", libraries)
        known = [(str(9788900000000 + row),) for row in range(BOOKS * 9 // 10)]
        database.executemany("REPLACE INTO book VALUES (?, 0)", known)


if __name__ == "__main__":
    server = ThreadingHTTPServer(("127.0.0.1", int(sys.argv[1]) if sys.argv[1:] else 0), Handler)
    make_database(server.server_port)
    print(f"serving on port {server.server_port}", flush=True)
    server.serve_forever()
