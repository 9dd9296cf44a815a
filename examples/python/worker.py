import json
import sys
import time
from http.client import HTTPException
from typing import Any
from urllib.error import HTTPError
from urllib.request import urlopen

GROUP = "http://127.0.0.1:8080/v1/streams/orders/groups/billing"


def call(verb: str, **body: object) -> Any:
    request = json.dumps(body).encode()
    while True:
        try:
            with urlopen(f"{GROUP}/{verb}", request, timeout=60) as answer:
                return json.load(answer)
        except (OSError, HTTPException) as error:
            if isinstance(error, HTTPError) and error.code not in (429, 502, 503, 504):
                raise
            print(f"{verb} failed, trying again: {error}", file=sys.stderr)
            time.sleep(1)


while True:
    for event in call("receive", max=10, wait_seconds=20)["deliveries"]:
        try:
            print("charging", event["key"], event["payload"]["total"], flush=True)
        except (KeyError, TypeError) as error:
            call("retry", receipts=[event["receipt"]], reason=repr(error))
        else:
            call("ack", receipts=[event["receipt"]])
