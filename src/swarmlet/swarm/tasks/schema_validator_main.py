"""The subprocess of `SchemaValidator`."""

from itertools import islice

import orjson
from jsonschema import Draft202012Validator, SchemaError, ValidationError
from jsonschema.validators import validator_for
from referencing import Registry
from referencing.exceptions import Unresolvable

from swarmlet.core.subprocess_main import serve_requests


def find_violations(frame: bytes) -> bytes:
    request = orjson.loads(frame)
    schema = request["schema"]
    validator_class = validator_for(schema, default=Draft202012Validator)
    try:
        validator_class.check_schema(schema)
        # With an empty registry, a `$ref` to a URL is never fetched.
        errors = validator_class(schema, registry=Registry()).iter_errors(request.get("value"))
        violations = [_describe_error(error) for error in islice(errors, 10)]
    except SchemaError as error:
        return orjson.dumps([_describe_error(error)])
    except Unresolvable as error:
        return orjson.dumps([f"the reference `{error.ref}` is not within the schema"])
    except RecursionError:
        return orjson.dumps(["the schema has an infinitely recursive reference"])
    return orjson.dumps(violations if "value" in request else [])


def _describe_error(error: SchemaError | ValidationError) -> str:
    return f"at {error.json_path}, {error.message[:300]}"


if __name__ == "__main__":
    serve_requests(find_violations)
