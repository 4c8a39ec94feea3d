"""Converts the resources of an agent-swarm server to the documents of a resource directory."""

import json
import re
from collections.abc import Callable, Iterator, Mapping
from datetime import datetime, timedelta
from http import HTTPStatus
from typing import Any, get_args

from swarmlet.apply.layout import Document, KindName, get_path_stem, normalize_text
from swarmlet.core import clock
from swarmlet.core.absent_features import find_feature_of_method, find_feature_of_table
from swarmlet.core.identity import EXTENSION_PREFIX
from swarmlet.durable.workflows.models import NodeType
from swarmlet.scripts.builtin.seed import read_sources
from swarmlet.surfaces.importer.models import Inventory, Resource
from swarmlet.surfaces.importer.secret_extraction import SecretCollector, is_secret_entry, map_strings
from swarmlet.surfaces.importer.source import SourceClient, SourceError
from swarmlet.swarm.config import key_names

_MAX_STEM_BYTES = 200
_SEED_TOLERANCE = timedelta(seconds=5)
_SERVER_SETTING = re.compile(r"telemetry_\w+|\w+_RETENTION_DAYS|CONTEXT_VERSIONS_KEEP_LATEST|WORKTREE_REAPER_MODE")
_PLAIN_PATH = re.compile(r"\w[\w .-]{0,99}(/\w[\w .-]{0,99}){0,9}")
_URL_CREDENTIALS = re.compile(r"^(https?://)[^/]*@")
_SDK_CALL = re.compile(r"\bswarm\.(\w+)\s*[(<]")
_QUERIED_TABLE = re.compile(r"\b(?:FROM|JOIN)\s+\"?(\w+)")
_HOST_API = re.compile(r"\b(Bun\.\w+|process\.env)\b")
_BUILTIN_SCRIPT_PROBLEMS = {
    "dreaming-verify": "Its self-test expects `KEY=value` to be masked by its shape.",
    "procmem-mine": "It has only PostgreSQL queries, and `db_query` takes SQLite's dialect.",
    "swarm-update-check": "It compares Swarmlet's version with agent-swarm's releases, so it always reports an update.",
    "weekly-dreaming-memory-gather": "It queries tables of absent features.",
}
"""agent-swarm's own scripts that pass the checks and give a wrong result."""
_TASK_FIELDS = ("taskTemplate", "taskType", "tags", "priority", "model")


def _pick_fields(row: Mapping[str, Any], *names: str) -> Document:
    return {name: row[name] for name in names if row.get(name) not in (None, "", [], {})}


def _find_absent_features(source: str) -> Iterator[str]:
    """Yield what fails only when it runs, because the type check cannot see into SQL or a `ctx` of type `any`."""
    for pattern, find_feature in ((_SDK_CALL, find_feature_of_method), (_QUERIED_TABLE, find_feature_of_table)):
        for name in dict.fromkeys(pattern.findall(source)):
            is_alias = re.search(rf"\b{name}\s+AS\s*\(", source)
            if (feature := find_feature(name)) and not is_alias:
                yield f"It uses `{name}`. {feature.message}"
    for name in dict.fromkeys(_HOST_API.findall(source)):
        yield f"It uses `{name}`, which the sandbox does not have."


class Converter:
    def __init__(self, source: SourceClient, source_key: str) -> None:
        self._source, self.inventory = source, Inventory()
        self._secrets = SecretCollector(self.inventory.secrets, source_key)
        self._names_by_id: dict[str, str] = {}
        self._asset_ids: set[str] = set()
        self._seeds: dict[tuple[str, str], tuple[str, str]] = {}
        self._stems: set[tuple[str | None, str]] = set()

    def convert_resources(self) -> Callable[[Any], Any]:
        """Fill `inventory`. Return the function that masks every secret that was found."""
        source = self._source
        self._read_agents()
        schedules = source.get_json("schedules", fields="full")["schedules"]
        workflows = source.get_json("workflows", fields="full")
        self._names_by_id |= {row["id"]: row["name"] for row in (*schedules, *workflows)}
        seed_rows = source.query_rows("SELECT * FROM seed_state ORDER BY 1, 2")
        self._seeds = {(kind, key): (content_hash, time) for kind, key, content_hash, time, *_ in seed_rows}
        converters: list[tuple[Callable[[Any], None], list[Any]]] = [
            (self._convert_config, source.get_json("config", includeSecrets="true")["configs"]),
            (self._convert_extension, self._list_rows("extensions", "extensions")),
            (self._convert_script, source.get_json("scripts")["scripts"]),
            (self._convert_workflow, workflows),
            (self._convert_schedule, schedules),
            (self._convert_skill, self._list_rows("skills", "skills", fields="full")),
            (self._convert_binding, self._list_rows("credential-bindings", "bindings")),
            (self._convert_connection, self._list_rows("script-connections", "connections")),
            (self._convert_repository, self._list_rows("repos", "repos")),
            (self._convert_budget, self._list_rows("budgets", "budgets")),
            (self._convert_app, self._list_rows("apps", "apps")),
        ]
        for convert, rows in converters:
            for row in rows:
                if row.get("id") not in self._asset_ids:
                    convert(row)
        self._skip_resources(
            "The import does not read", "app rows", "endpoints", "files", "pages", "run history", "tasks"
        )
        mask_secrets = self._secrets.build_masker()
        for resource in self.inventory.resources:
            original = [resource.name, resource.document]
            resource.name, resource.document = masked = mask_secrets(original)
            if masked != original:
                resource.problems.append("A secret in it was replaced by `[REDACTED:…]`. Use a binding or config.")
        return mask_secrets

    def _list_rows(self, path: str, key: str, **query: str) -> Any:
        """Return no rows if the server's version or settings lack the route."""
        try:
            return self._source.get_json(path, **query)[key]
        except SourceError as error:
            if error.status not in (HTTPStatus.FORBIDDEN, HTTPStatus.NOT_FOUND):
                raise
            self._skip_resources(f"agent-swarm returned status {error.status}", path)
            return []

    def _skip_resources(self, reason: str, *names: str) -> None:
        self.inventory.skipped[reason] += names

    def _add_resource(
        self, kind: KindName, name: str, document: Document, *problems: str, owner: str | None = None
    ) -> None:
        stem = get_path_stem(kind, name).casefold()
        if not name or len(stem.encode()) > _MAX_STEM_BYTES:
            self._skip_resources("The name is empty, or too long for a file", f"{kind}/{name}")
        elif (owner, stem) in self._stems:
            self._skip_resources("Another one has this name, ignoring case", f"{kind}/{name}")
        else:
            self._stems.add((owner, stem))
            self.inventory.resources.append(Resource(kind, name, document, list(problems), owner))

    def _get_name(self, resource_id: str) -> str:
        return self._names_by_id.get(resource_id, resource_id)

    def _read_agents(self) -> None:
        for agent in self._source.get_json("agents")["agents"]:
            self._names_by_id[agent["id"]] = agent["name"]
            if not agent["name"].startswith(EXTENSION_PREFIX):
                fields = _pick_fields(agent, "id", "name", "isLead", "description", "role", "capabilities")
                self.inventory.agents.append(fields)

    def _convert_config(self, entry: Any) -> None:
        key, value = entry["key"], entry["value"]
        if _SERVER_SETTING.fullmatch(key):
            self._skip_resources("Settings of agent-swarm's server", f"config/{key}")
            return
        is_secret = entry["isSecret"] or is_secret_entry(key, value)
        if entry["scope"] != "global" or key_names.is_reserved(key):
            if is_secret:
                self._secrets.add_masked_value(key, value)
            scope = "Reserved" if entry["scope"] == "global" else f"For {self._get_name(entry['scopeId'])} only"
            self._skip_resources(scope, f"config/{key}")
        elif is_secret:
            self._secrets.add_global_secret(key, value)
        else:
            self._add_resource("config", key, {"value": value} | _pick_fields(entry, "description", "exportToEnv"))

    def _convert_extension(self, row: Any) -> None:
        name, details = row["name"], self._source.get_json("extensions", row["id"])
        self._asset_ids.update(asset["id"] for asset in details.get("assets", ()))
        manifest, files = details["manifest"], details["files"]
        if row["activeVersion"] != row["version"]:
            versions = self._source.get_json("extensions", row["id"], "versions")["versions"]
            active = next(version for version in versions if version["version"] == row["activeVersion"])
            manifest, files = json.loads(active["manifestJson"]), json.loads(active["filesJson"])
        if not all(map(_PLAIN_PATH.fullmatch, files)):
            self._skip_resources("A file's path is not a plain relative path", f"extensions/{name}")
            return
        manifest.pop("$schema", None)
        config = self._secrets.extract_config_secrets(name, json.loads(row["configJson"]))
        document = {"manifest": manifest, "files": files} | _pick_fields(
            row | {"config": config}, "enabled", "priority", "config"
        )
        sources = "\n".join(text for path, text in files.items() if path.endswith(".ts"))
        self._add_resource("extensions", name, document, *_find_absent_features(sources))

    def _convert_script(self, row: Any) -> None:
        name, script = row["name"], self._source.get_json("scripts", row["id"])["script"]
        is_unedited = self._seeds.get(("script", name), ("",))[0] == script["contentHash"]
        if row["scope"] == "global" and is_unedited and name in read_sources():
            self._skip_resources("Swarmlet has its own", f"scripts/{name}")
            return
        document = {"source": normalize_text(script["source"])} | _pick_fields(script, "description", "intent")
        problems = list(_find_absent_features(script["source"]))
        if is_unedited and name in _BUILTIN_SCRIPT_PROBLEMS:
            problems.append(_BUILTIN_SCRIPT_PROBLEMS[name])
        if script.get("fsMode") == "workspace-rw":
            problems.append('It has `fsMode: "workspace-rw"`. Use `ctx.fs`.')
        if owner := script["scopeId"]:
            problems.append(f"It is private to {self._get_name(owner)}. Use `swarmlet script save --agent {owner}`.")
        self._add_resource("scripts", name, document, *problems, owner=owner)

    def _convert_workflow(self, workflow: Any) -> None:
        def replace_id(key: str, text: str) -> str:
            return self._get_name(text) if key in ("agentId", "workflowId") else text

        document = _pick_fields(workflow, "description", "enabled", "input", "triggerSchema", "cooldown", "definition")
        self._secrets.collect_literal_credentials(document)
        for node in document["definition"]["nodes"]:
            config = node.get("config", {})
            # An id within a script's `args` is the script's data, so it is kept.
            for target in (config, config.get("body", {}).get("config", {})):
                if node["type"] in ("agent-task", "sub-workflow", "foreach"):
                    target |= map_strings(_pick_fields(target, "agentId", "workflowId"), replace_id)
        problems = [
            f"Its node `{node['id']}` has the type `{node['type']}`, which Swarmlet does not have."
            for node in document["definition"]["nodes"]
            if node["type"] not in get_args(NodeType)
        ]
        if triggers := [self._convert_trigger(workflow["name"], trigger) for trigger in workflow["triggers"]]:
            document["triggers"] = triggers
        self._add_resource("workflows", workflow["name"], document, *problems, *_find_parameters(workflow))

    def _convert_trigger(self, workflow_name: str, trigger: Any) -> Any:
        if trigger["type"] == "schedule":
            return {"type": "schedule", "schedule": self._get_name(trigger["scheduleId"])}
        if (secret := trigger.get("hmacSecret")) and not secret.startswith(("secret.", "${")):
            key = self._secrets.add_global_secret(key_names.to_constant_case(f"{workflow_name}_WEBHOOK_SECRET"), secret)
            return trigger | {"hmacSecret": f"secret.{key}"}
        return trigger

    def _convert_schedule(self, schedule: Any) -> None:
        if schedule["scheduleType"] != "recurring":
            self._skip_resources("A directory holds only recurring schedules", f"schedules/{schedule['name']}")
            return
        document = _pick_fields(schedule, "description", "enabled", "cronExpression", "intervalMs", "timezone")
        if schedule["targetType"] == "script":
            document |= _pick_fields(schedule, "scriptName", "scriptArgs")
            self._secrets.collect_literal_credentials(document)
        elif schedule["targetType"] == "workflow":
            document["workflow"] = self._get_name(schedule["workflowId"])
        else:
            document |= _pick_fields(schedule, *_TASK_FIELDS)
            if agent_id := schedule.get("targetAgentId"):
                document["targetAgent"] = self._get_name(agent_id)
        self._add_resource("schedules", schedule["name"], document, *_find_parameters(schedule))

    def _convert_skill(self, skill: Any) -> None:
        name = skill["name"]
        seed = self._seeds.get(("skill", name))
        if seed and _parse_time(skill["lastUpdatedAt"]) - _parse_time(seed[1]) <= _SEED_TOLERANCE:
            self._skip_resources("Built into agent-swarm, and not edited", f"skills/{name}")
            return
        document = {"content": skill["content"], "enabled": skill["isEnabled"]}
        document |= _pick_fields(skill, "scope", "systemDefault")
        problems = ["Its other files were not imported: a skill is one `SKILL.md`."] if skill.get("isComplex") else []
        if owner := skill["scope"] == "agent" and skill["ownerAgentId"]:
            problems.append(f"It is private to {self._get_name(owner)}. Set `scope: swarm` to share it.")
        self._add_resource("skills", name, document, *problems, owner=owner or None)

    def _convert_binding(self, binding: Any) -> None:
        key = binding["configKey"]
        if binding["scope"] != "global":
            self._skip_resources(f"For {self._get_name(binding['scopeId'])} only", f"bindings/{key}")
            return
        document = _pick_fields(binding, "allowedHosts", "headerTemplate", "queryTemplate", "active")
        problems = ["Authorize its OAuth app again, and set `oauth`."] if binding.get("authKind") == "oauth" else []
        count = sum(stem.partition("~")[0] == get_path_stem("bindings", key).casefold() for _, stem in self._stems)
        self._add_resource("bindings", f"{key}~{count + 1}" if count else key, document, *problems)

    def _convert_connection(self, row: Any) -> None:
        slug, problems = row["slug"], []
        if row["scope"] != "global":
            self._skip_resources(f"For {self._get_name(row['scopeId'])} only", f"connections/{slug}")
            return
        connection = self._source.get_json("script-connections", row["id"])["connection"]
        document = _pick_fields(connection, "kind", "baseUrl", "displayName", "enabled", "allowedHosts")
        auth = connection.get("auth") or {"type": "none"}
        if auth["type"] == "oauth":
            problems.append("Authorize its OAuth app again, and set `auth`.")
        elif auth["type"] != "none":
            name_field = "headerName" if auth["type"] == "header" else "paramName"
            document["auth"] = _pick_fields(auth, "type", "configKey")
            document["auth"] |= {name_field: auth["paramName"]} if "paramName" in auth else {}
            if connection.get("authTemplateOverride"):
                problems.append("Its `auth` had a `template`. Use a binding with that template.")
        elif binding := connection.get("credentialBinding"):
            document["binding"] = binding["configKey"]
        preview = connection.get("specPreview") or {"truncated": True}
        if connection["kind"] == "mcp":
            problems.append("Set `baseUrl` to its MCP server's URL, and `auth` to that server's credential.")
        elif connection.get("openapiSpecSourceKind") == "url":
            document["openapiSpecUrl"] = connection["openapiSpecSource"]
        elif not preview["truncated"]:
            document["openapiSpecJson"] = preview["json"]
        elif connection["kind"] == "openapi":
            problems.append("agent-swarm returns only the start of its spec. Add `openapi.yaml` or `openapiSpecUrl`.")
        self._add_resource("connections", slug, document, *problems)

    def _convert_repository(self, repository: Any) -> None:
        document = _pick_fields(repository, "url", "defaultBranch", "guidelines", "hooks", "autoClone")
        document["url"], count = _URL_CREDENTIALS.subn(r"\1", document["url"])
        problems = ["The credentials in its `url` were removed. Give the server access to it."] * count
        self._add_resource("repositories", repository["name"], document, *problems)

    def _convert_budget(self, budget: Any) -> None:
        if budget["scope"] not in ("global", "agent"):
            self._skip_resources("Swarmlet has no users", f"budgets/{budget['scopeId']}")
            return
        name = "_global" if budget["scope"] == "global" else self._get_name(budget["scopeId"])
        self._add_resource("budgets", name, _pick_fields(budget, "dailyBudgetUsd"))

    def _convert_app(self, row: Any) -> None:
        app = self._source.get_json("apps", row["id"])["app"]
        slug = re.sub(r"[^a-z0-9]+", "-", app["name"].lower()).strip("-") or f"app-{app['id'][:8]}"
        self._add_resource("apps", slug, _pick_fields(app, "name", "description", "definition"))


def _parse_time(text: str) -> datetime:
    return clock.to_utc(datetime.fromisoformat(text))


def _find_parameters(row: Any) -> list[str]:
    names = ", ".join(f"`{name}`" for name in dict.fromkeys([*row.get("requiredParams", ()), *row.get("params", ())]))
    return [f"Swarmlet has no template parameters. Write the values of {names} into it."] if names else []
