"""Verifies a webhook's signature, and parses its body."""

import hmac
import re
from email.message import Message
from typing import Any
from urllib.parse import parse_qs

from swarmlet.core import json_codec
from swarmlet.core.context import HttpRequest
from swarmlet.core.errors import InvalidError, UnauthorizedError

_FORM_TYPE = "application/x-www-form-urlencoded"
# curl labels any body as a form by default, so the body must also have a form's syntax.
_FORM_BODY = re.compile(r"[^\s=]+=\S*")


def verify_signature(request: HttpRequest, header: str, secret: str) -> None:
    signature = request.headers.get(header.lower(), "").strip().lower().removeprefix("sha256=")
    if not hmac.compare_digest(signature.encode(), hmac.digest(secret.encode(), request.body, "sha256").hex().encode()):
        raise UnauthorizedError(
            f"`{header}` must be `sha256=` and the HMAC-SHA256 of the body, in hexadecimal.", code="bad_signature"
        )


def parse_webhook_body(body: bytes, content_type: str) -> Any:
    """Return a JSON body's value, a form's fields, or else the body's text."""
    headers = Message()
    headers["content-type"] = content_type
    media_type, charset = headers.get_content_type(), headers.get_content_charset("utf-8")
    if media_type.startswith("multipart/"):
        raise InvalidError(f"A body of type {media_type} is not supported. Send JSON, {_FORM_TYPE} or text.")
    try:
        return json_codec.parse_json(body or b"{}", long_integers_as_text=True)
    except InvalidError as error:
        if error.code != "invalid_json" or "json" in media_type:
            raise
    try:
        text = body.decode(charset)
        if media_type != _FORM_TYPE or not _FORM_BODY.fullmatch(text.strip()):
            return text
        fields = parse_qs(text.strip(), keep_blank_values=True, encoding=charset, errors="strict")
    except LookupError, ValueError:
        raise InvalidError(f"The body is not text in the charset `{charset[:40]}`. Check `Content-Type`.") from None
    data = {name: values if len(values) > 1 else values[0] for name, values in fields.items()}
    match fields:
        case {"payload": [payload]} if payload.lstrip().startswith(("{", "[")):
            del data["payload"]
            value = json_codec.parse_json(payload.encode(), long_integers_as_text=True)
            if isinstance(value, dict):
                return data | value
            return data | {"payload": value} if data else value
    return data
