"""The protocol: batches come on standard input, and answers go to descriptor 3."""

import json
import os
import sys
import traceback
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import IO, Any

from ._values import UnfitValue, dump_row, parse_row

PROTOCOL = 1
ANSWERS = 3

Row = dict[str, Any]
"""By column: None, bool, int, float, Decimal, str, bytes, date or datetime."""

Result = Mapping[str, Any] | Iterable[Mapping[str, Any]] | Exception | None
"""The new row; several; an exception, which rejects the row; or None, which filters it."""


class Reject(Exception):
    """Raise it to set the row aside, with this cause."""


@dataclass(frozen=True)
class Batch:
    """The rows that share a partition key are all in one batch."""

    rows: list[Row]
    types: dict[str, str]
    params: dict[str, Any]


class Conversation:
    def __init__(self, requests: IO[bytes], answers: IO[bytes]) -> None:
        self.requests = requests
        self.answers = answers
        # The row that an exception would be blamed on.
        self.current_id: int | None = None

    def send(self, line: str) -> None:
        # At once, so that Partwise knows which row a program has when it hangs or dies.
        self.answers.write(line.encode() + b"\n")
        self.answers.flush()

    def batches(self) -> Iterator[tuple[list[int], Batch]]:
        """Each with its rows' ids. It is ended when the next is asked for."""
        while line := self.requests.readline():
            header = json.loads(line)
            if header["protocol"] != PROTOCOL:
                raise RuntimeError(f"Partwise speaks protocol {header['protocol']}; upgrade this package")
            types = {column["name"]: column["type"] for column in header["columns"]}
            ids, rows = [], []
            for _ in range(header["rows"]):
                request = json.loads(self.requests.readline())
                try:
                    rows.append(parse_row(request["row"], types))
                    ids.append(request["id"])
                except UnfitValue as cause:
                    self.answer(request["id"], cause)
            yield ids, Batch(rows, types, header["params"])
            self.current_id = None
            self.send(json.dumps({"done": header["batch"]}))

    def answer(self, row_id: int, result: Result) -> None:
        if isinstance(result, Exception):
            cause = str(result) if isinstance(result, Reject | UnfitValue) else repr(result)
            self.send(json.dumps({"id": row_id, "error": cause}))
            return
        rows = [] if result is None else [result] if isinstance(result, Mapping) else list(result)
        if isinstance(result, str) or not all(isinstance(row, Mapping) for row in rows):
            raise TypeError(f"{result!r} is no row; return a dict, several, or None")
        self.send(f'{{"id":{row_id},"rows":[{",".join(map(dump_row, rows))}]}}')

    def serve(self, work: Callable[[list[int], Batch], None]) -> None:
        try:
            for ids, batch in self.batches():
                work(ids, batch)
        except Exception as cause:
            traceback.print_exc()
            self.send(json.dumps({"id": self.current_id, "fatal": repr(cause)}))
            raise SystemExit(1) from cause


def _connect() -> Conversation:
    try:
        # No program that this one starts gets it.
        os.set_inheritable(ANSWERS, False)
        return Conversation(sys.stdin.buffer, os.fdopen(ANSWERS, "wb"))
    except OSError:
        sys.exit("start this program from a job's `exec = { command = [...] }`")


def run(process: Callable[[Row], Result], *, reject: tuple[type[Exception], ...] = ()) -> None:
    """Calls `process` for each row, until Partwise has no more.

    `Reject`, and the exceptions in `reject`, set the row aside. Any other fails the chunk.
    """
    conversation = _connect()
    rejecting: tuple[type[Exception], ...] = (Reject, *reject)

    def work(ids: list[int], batch: Batch) -> None:
        for row_id, row in zip(ids, batch.rows, strict=True):
            conversation.current_id = row_id
            try:
                result = process(row)
                # A generator raises only when it is run.
                if isinstance(result, Iterator):
                    result = list(result)
            except rejecting as cause:
                result = cause
            conversation.answer(row_id, result)

    conversation.serve(work)


def run_batches(process: Callable[[Batch], Iterable[Result]]) -> None:
    """Calls `process` for each batch. It gives one result for each row, in their order."""
    conversation = _connect()

    def work(ids: list[int], batch: Batch) -> None:
        results = list(process(batch))
        if len(results) != len(ids):
            raise ValueError(f"{len(results)} results for {len(ids)} rows")
        for row_id, result in zip(ids, results, strict=True):
            conversation.answer(row_id, result)

    conversation.serve(work)
