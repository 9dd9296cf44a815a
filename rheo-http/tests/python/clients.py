"""Other people's libraries, at work for the tests.

The argument names a job. Its input is JSON on stdin, and its result is JSON on stdout.
"""

import json
import re
import sys
import time
from collections.abc import Callable
from datetime import UTC, datetime
from typing import Any


def sign(given: Any) -> Any:
    """The headers of a Standard Webhook and of a Stripe one, as of now and of ten minutes ago."""
    from standardwebhooks import Webhook
    from stripe import WebhookSignature

    def headers(at: int) -> dict[str, dict[str, str]]:
        body, secret = given["body"], given["secret"]
        signature = Webhook(secret).sign("msg_1", datetime.fromtimestamp(at, UTC), body)
        stripe = WebhookSignature.generate_signature_header(payload=body, secret=secret, timestamp=at)
        standard = {"webhook-id": "msg_1", "webhook-timestamp": str(at), "webhook-signature": signature}
        return {"standard": standard, "stripe": {"stripe-signature": stripe}}

    now = int(time.time())
    return {"fresh": headers(now), "old": headers(now - 600)}


def verify(given: Any) -> Any:
    """The body of a push, once each of the secrets has verified it."""
    from standardwebhooks import Webhook

    return [Webhook(secret).verify(given["body"], given["headers"]) for secret in given["secrets"]]


def cloudevents(_: Any) -> Any:
    """A request in each mode. The SDK makes no batches, so that is a list of its structured events."""
    from cloudevents.core.bindings.http import to_binary_event, to_structured_event
    from cloudevents.core.v1.event import CloudEvent

    def event(source: str, data: dict[str, Any] | str | bytes, media: str) -> CloudEvent:
        attributes = {
            "specversion": "1.0",
            "type": "placed",
            "source": source,
            "id": "1",
            "subject": "Zoë & co",
            "dataschema": "https://shop.example/order",
            "datacontenttype": media,
            "time": datetime(2026, 4, 3, 13, 4, tzinfo=UTC),
            "region": "north",
        }
        return CloudEvent(attributes, data)

    binary = to_binary_event(event("/binary", {"n": 1}, "application/json"))
    structured = to_structured_event(event("/structured", {"n": 2}, "application/json"))
    others = [event("/text", "three", "text/plain"), event("/bytes", b"\0\4", "image/png")]
    batch = b"[" + b",".join(to_structured_event(one).body for one in others) + b"]"
    return [
        {"headers": binary.headers, "body": binary.body.decode()},
        {"headers": structured.headers, "body": structured.body.decode()},
        {"headers": {"content-type": "application/cloudevents-batch+json"}, "body": batch.decode()},
    ]


def openapi(given: Any) -> Any:
    """Validates the description, and each exchange against it. Returns the operations with none."""
    from jsonschema import Draft202012Validator
    from openapi_spec_validator import validate

    description = given["description"]
    validate(description)

    def check(value: Any, content: Any) -> None:
        schema = {**content["schema"], "components": description["components"]}
        Draft202012Validator(schema).validate(value)

    unused = {it["operationId"] for path in description["paths"].values() for it in path.values()}
    for exchange in given["exchanges"]:
        (operation,) = (
            operations[exchange["method"].lower()]
            for path, operations in description["paths"].items()
            if re.fullmatch(re.sub(r"\{\w+\}", "[^/]+", path), exchange["path"].split("?")[0])
        )
        responses, media = operation["responses"], exchange["media"].split(";")[0]
        content = responses.get(str(exchange["status"]), responses["default"])["content"][media]
        check(json.loads(exchange["answer"]) if "json" in media else exchange["answer"], content)
        if exchange["status"] == 200:
            unused.discard(operation["operationId"])
            if exchange["request"] is not None:
                check(exchange["request"], operation["requestBody"]["content"]["application/json"])
    return sorted(unused)


JOBS: dict[str, Callable[[Any], Any]] = {it.__name__: it for it in (sign, verify, cloudevents, openapi)}

if __name__ == "__main__":
    json.dump(JOBS[sys.argv[1]](json.load(sys.stdin)), sys.stdout)
