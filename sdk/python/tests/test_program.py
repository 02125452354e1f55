"""Each test starts a real program, with the pipes that Partwise would give it."""

import json
import subprocess
import sys
import textwrap
import unittest
from pathlib import Path


def answers(program, types, *rows, protocol=1):
    columns = [{"name": name, "type": kind} for name, kind in types.items()]
    header = {"protocol": protocol, "batch": 7, "rows": len(rows), "columns": columns, "params": {"p": 2}}
    lines = [header, *({"id": number, "row": row} for number, row in enumerate(rows, 1))]
    done = subprocess.run(
        ["sh", "-c", '"$@" 3>&1 1>&2', "sh", sys.executable, "-c"]
        + ["import partwise\n" + textwrap.dedent(program)],
        input="".join(json.dumps(line) + "\n" for line in lines),
        cwd=Path(__file__).parents[1],
        capture_output=True,
        text=True,
        check=False,
    )
    return done.stdout.replace('"', "'").splitlines()


def numbers(program, *values, **more):
    return answers(program, {"n": "integer"}, *({"n": value} for value in values), **more)


class ProgramTest(unittest.TestCase):
    def test_a_row_becomes_none_one_or_several_or_is_rejected(self):
        program = """
            def process(row):
                print("a print does no harm")
                if row["n"] < 0:
                    raise partwise.Reject("negative")
                for part in range(row["n"]):
                    yield {"part": 6 // (3 - row["n"])}

            partwise.run(process, reject=(ArithmeticError,))
        """
        said = numbers(program, 0, 2, -1, 3)
        self.assertEqual(
            said[:3],
            [
                "{'id':1,'rows':[]}",
                "{'id':2,'rows':[{'part':6},{'part':6}]}",
                "{'id': 3, 'error': 'negative'}",
            ],
        )
        self.assertTrue(said[3].startswith("{'id': 4, 'error': 'ZeroDivisionError"))
        self.assertEqual(said[4], "{'done': 7}")

    def test_any_other_exception_is_fatal_and_names_its_row(self):
        said = numbers("partwise.run(lambda row: {'n': 1 // row['n']})", 1, 0, 1)
        self.assertEqual(len(said), 2)
        self.assertTrue(said[1].startswith("{'id': 2, 'fatal': 'ZeroDivisionError"))
        self.assertIn("is no row", numbers("partwise.run(lambda row: '')", 1)[0])
        self.assertIn("upgrade", numbers("partwise.run(lambda row: row)", 1, protocol=2)[0])

    def test_values_have_their_types_and_come_back_whole(self):
        types = {"a": "decimal", "b": "float", "c": "bytes", "d": "date", "e": "timestamp"}
        digits = "0." + "1234567890" * 4
        row = {"a": digits, "b": "-Infinity", "c": "\\x00ff", "d": "2024-02-29", "e": "2024-01-01T10:00:00"}
        program = "partwise.run(lambda row: {**row, 'f': ' '.join(type(v).__name__ for v in row.values())})"
        self.assertEqual(
            answers(program, types, row, {"d": "infinity"})[:2],
            [
                "{'id': 2, 'error': 'd is 'infinity', which is no date in Python'}",
                (
                    f"{{'id':1,'rows':[{{'a':{digits},'b':'-Infinity','c':{{'$bytes':'00ff'}},"
                    "'d':'2024-02-29','e':'2024-01-01 10:00:00','f':'Decimal float bytes date datetime'}]}"
                ),
            ],
        )

    def test_a_batch_needs_one_result_for_each_row(self):
        program = "partwise.run_batches(lambda it: [{'n': len(it.rows) * it.params['p']}, None])"
        self.assertEqual(
            numbers(program, 1, 1), ["{'id':1,'rows':[{'n':4}]}", "{'id':2,'rows':[]}", "{'done': 7}"]
        )
        self.assertIn("2 results for 3 rows", numbers(program, 1, 1, 1)[0])
