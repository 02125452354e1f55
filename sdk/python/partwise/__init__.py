"""Runs your code as the program of a step's `exec = { command = [...] }`.

    import partwise

    def add_tax(row: partwise.Row) -> partwise.Result:
        return {**row, "tax": row["total"] / 10}

    partwise.run(add_tax)

Print and log as you like, since the answers go another way.
"""

from ._program import Batch, Reject, Result, Row, run, run_batches

__all__ = ["Batch", "Reject", "Result", "Row", "run", "run_batches"]
