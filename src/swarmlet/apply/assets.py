"""Applies an extension's assets. They belong to the extension's agent, and follow its active version."""

from collections.abc import Iterator
from dataclasses import replace

from swarmlet.apply import repository
from swarmlet.apply.diagnostics import build_problem
from swarmlet.apply.engine import prepare_apply
from swarmlet.apply.layout import MANIFEST_FILE, Document, format_yaml, normalize_text, parse_mapping
from swarmlet.apply.models import InvalidResourcesError, ResourceKey, ResourceSource, raise_problems
from swarmlet.apply.parser import parse_fields
from swarmlet.apply.plan import ApplyRequest
from swarmlet.core.context import CallContext
from swarmlet.core.errors import InvalidError, SwarmError
from swarmlet.core.identity import EXTENSION_PREFIX, Caller, Role
from swarmlet.extensions import repository as extensions_repository
from swarmlet.extensions.assets import AssetInstaller, AssetName, AssetReport
from swarmlet.extensions.manifest import Manifest, parse_manifest
from swarmlet.extensions.runtime import detect_language
from swarmlet.storage.database import Transaction, TransactionFunction
from swarmlet.storage.statements import Row
from swarmlet.swarm.agents.service import agent_cleanup_hook
from swarmlet.swarm.skills import repository as skills_repository
from swarmlet.swarm.skills.models import parse_skill_document
from swarmlet.swarm.skills.tables import SHARED_NAMESPACE


class _AssetParser:
    def __init__(self, manifest: Manifest, files: dict[str, str]) -> None:
        self._manifest, self._files = manifest, {path: normalize_text(text) for path, text in files.items()}
        self._path, self._text = MANIFEST_FILE, format_yaml(manifest.to_dict())
        """The file that is being parsed."""

    def parse_assets(self, *, is_enabled: bool) -> dict[ResourceKey, ResourceSource]:
        sources, prefix = {}, f"{self._manifest.name}-"
        try:
            for key, document in self._list_documents():
                if not key.name.startswith(prefix) or key in sources:
                    raise InvalidError(f"The asset's name `{key.name}` must be unique, and start with `{prefix}`.")
                is_script = key.kind == "scripts"
                state = {} if is_enabled or is_script else {"enabled": False}
                sources[key] = ResourceSource(
                    document | state, self._path, self._text, self._path if is_script else None
                )
        except SwarmError as error:
            raise_problems(InvalidResourcesError, [build_problem(error.code, error.message, self._path, self._text)])
        return sources

    def _open_file(self, path: str) -> str:
        self._path, self._text = path, self._files[path]
        return self._text

    def _list_documents(self) -> Iterator[tuple[ResourceKey, Document]]:
        assets = self._manifest.assets
        for schedule in assets.schedules:
            fields = schedule.model_dump(
                by_alias=True,
                include={"description", "cron_expression", "interval_ms", "timezone", "task_type", "tags"},
            )
            fields |= {"scriptName": schedule.script, "scriptArgs": schedule.args, "workflow": schedule.workflow}
            fields["taskTemplate"] = schedule.task and self._files[schedule.task]
            yield ResourceKey("schedules", schedule.name), parse_fields("schedules", fields)
        for script in assets.scripts:
            content = {"source": self._open_file(script.file), "language": detect_language(script.file)}
            fields = parse_fields("scripts", script.model_dump(include={"description", "intent"}))
            yield ResourceKey("scripts", script.name), content | fields
        for workflow in assets.workflows:
            fields = parse_mapping(self._open_file(workflow.file))
            yield ResourceKey("workflows", str(fields.pop("name", ""))), parse_fields("workflows", fields)
        for skill in assets.skills:
            parsed = parse_skill_document(self._open_file(skill.document_path))
            yield ResourceKey("skills", parsed.name), {"content": parsed.content}


def _build_owner(caller: Caller, name: str) -> Caller:
    """A cause exempts an extension's calls from tool hooks, so the owner has one only if `caller` is exempt."""
    causes = caller.causes if caller.is_extension_hook else ("the operator",) if caller.role is Role.OPERATOR else ()
    return Caller(EXTENSION_PREFIX + name, Role.LEAD, causes=causes, is_dry_run=caller.is_dry_run)


async def prepare_assets(
    call: CallContext, name: str, version: Row | None, is_enabled: bool
) -> TransactionFunction[AssetReport]:
    """Implements `AssetInstaller.prepare_assets`."""
    parser = version and _AssetParser(parse_manifest(version["manifest"]), version["files"])
    sources = parser.parse_assets(is_enabled=is_enabled) if parser else {}
    owner = _build_owner(call.caller, name)
    row = await call.services.database.lookup(lambda tx: extensions_repository.find_extension(tx, name))
    was_enabled = bool(row and row["status"] == "enabled" and not row["shadow"])
    request = ApplyRequest(owner.id, sources, should_prune=True, should_keep_disabled=was_enabled)
    prepared = await prepare_apply(replace(call, caller=owner), request)

    def write_assets(tx: Transaction) -> AssetReport:
        plan, changes = prepared.plan, prepared.write_changes(tx)
        keys_by_outcome = {
            f"{action}d": [
                change.key for change in changes if change.action == action and change.key not in plan.skipped
            ]
            for action in ("create", "update", "delete")
        } | {"skipped": sorted(plan.skipped), "detached": sorted(plan.detached & plan.before.keys())}
        return AssetReport(
            **{
                outcome: [AssetName(kind=key.kind.removesuffix("s"), name=key.name) for key in keys]
                for outcome, keys in keys_by_outcome.items()
            }
        )

    return write_assets


asset_installer = AssetInstaller(prepare_assets)


@agent_cleanup_hook
def disable_skill_assets(tx: Transaction, agent_id: str) -> Iterator[str]:
    """Schedules and workflows have hooks of their own."""
    for name in repository.list_managed_names(tx, "skills", agent_id):
        skills_repository.lock_skills(tx)
        if (skill := skills_repository.find_in_namespace(tx, SHARED_NAMESPACE, name)) and skill["is_enabled"]:
            skills_repository.update_skill(tx, skill, is_enabled=False)
            yield f"the skill `{name}`"
