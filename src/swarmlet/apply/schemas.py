"""The JSON Schemas of a resource directory's YAML files."""

from swarmlet.apply.documents import DirectorySettings
from swarmlet.apply.kinds.registry import KINDS
from swarmlet.core.schemas import Schema, get_json_schema
from swarmlet.extensions.manifest import Manifest

_MODELS = {name: kind.model for name, kind in KINDS.items()} | {"swarm": DirectorySettings, "manifest": Manifest}


def build_file_schema(kind_name: str) -> Schema:
    schema = get_json_schema(_MODELS[kind_name])
    properties = {"$schema": {"type": "string"}} | schema["properties"]
    return {"$schema": "https://json-schema.org/draft/2020-12/schema"} | schema | {"properties": properties}
