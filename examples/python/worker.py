import json
from typing import Any
from urllib.request import urlopen

GROUP = "http://127.0.0.1:8080/v1/streams/orders/groups/billing"


def call(verb: str, **body: object) -> Any:
    with urlopen(f"{GROUP}/{verb}", json.dumps(body).encode(), timeout=60) as answer:
        return json.load(answer)


while True:
    for event in call("receive", max=10, wait_seconds=20)["deliveries"]:
        try:
            print("charging", event["key"], event["payload"]["total"], flush=True)
        except (KeyError, TypeError) as error:
            call("retry", receipts=[event["receipt"]], reason=repr(error))
        else:
            call("ack", receipts=[event["receipt"]])
