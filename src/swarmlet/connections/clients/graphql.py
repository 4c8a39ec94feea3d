"""Classifies a GraphQL document as a read or a write, and detects errors in a response."""

from functools import lru_cache

from swarmlet.connections.egress.models import EgressResponse
from swarmlet.core import json_codec
from swarmlet.core.errors import InvalidError

_MAX_TOKENS = 20_000


@lru_cache(maxsize=256)
def is_read_only_document(document: str) -> bool:
    """Return False also if `document` does not parse. It is still sent, so that the remote reports the error."""
    from graphql import GraphQLError, OperationDefinitionNode, OperationType, parse

    try:
        definitions = parse(document, no_location=True, max_tokens=_MAX_TOKENS).definitions
    except GraphQLError, RecursionError:
        return False
    operations = [node for node in definitions if isinstance(node, OperationDefinitionNode)]
    return all(node.operation is OperationType.QUERY for node in operations)


def describe_response_error(response: EgressResponse) -> str | None:
    """Describe the problem in `response`, if any. GraphQL reports errors with status 200 and null fields."""
    if b'"errors"' not in response.body and b'"data"' in response.body:
        return None
    try:
        payload = json_codec.parse_json(response.body, long_integers_as_text=True)
    except InvalidError as error:
        if error.code == "too_many_values":
            return f"more than {json_codec.MAX_VALUE_COUNT:,} JSON values, too many to check for errors"
        payload = None
    if not isinstance(payload, dict) or not (payload.get("errors") or "data" in payload):
        return "an invalid GraphQL response"
    return "errors" if payload.get("errors") else None
