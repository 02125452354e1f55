"""For python-enrich.toml: one line of JSON in, one out, flushed."""

import json
import sys
from typing import Any


def enrich(row: dict[str, Any]) -> dict[str, Any] | None:
    email = row["email"].lower()
    if "@" not in email:
        return {"$error": "the address has no @"}
    if email.endswith("@localhost"):
        return None
    return {**row, "email": email, "domain": email.rpartition("@")[2]}


for line in sys.stdin:
    print(json.dumps(enrich(json.loads(line))), flush=True)
