"""The checker with generated types, and with sources that are not scripts."""

import pytest

from swarmlet.scripts.types.models import TypeFile, TypeScriptTarget
from tests.errors import assert_names

PLUGIN_TYPES = """
import type { SwarmSdk } from "swarm-sdk";
import type { ZodType } from "zod";
export type Plugin = (swarm: SwarmSdk) => void;
export interface PluginModule { default: Plugin; config?: ZodType }
"""
PLUGIN = TypeScriptTarget(
    noun="A plugin",
    file="plugin.ts",
    imports=("swarm-plugin", "zod"),
    modules=[TypeFile.from_text("swarm-plugin", PLUGIN_TYPES)],
    exports=("swarm-plugin", "PluginModule"),
)
VALID_PLUGIN = """import type { Plugin } from "swarm-plugin";
import * as z from "zod";
export const config = z.object({});
const plugin: Plugin = (swarm) => void swarm.kv_get({ key: "a" });
export default plugin;
"""


def build_client_types(slug, result="number"):
    return TypeFile.from_text(
        None, f"export interface ScriptApiRegistry {{ {slug}: {{ get(): SdkResponse<{result}> }} }}"
    )


def test_check_sees_only_the_generated_types_passed_to_it(sync_checker):
    # More sets than the checker caches, and then the first one again.
    for slug in "abcdea":
        assert (
            sync_checker.list_entry_errors(
                f"ctx.api.{slug}.get().data.toFixed();", generated=[build_client_types(slug)]
            )
            == []
        )
    assert (
        sync_checker.list_entry_errors(
            "ctx.api.a.get(); ctx.api.b.get();", generated=[build_client_types("a"), build_client_types("b")]
        )
        == []
    )
    for generated in ([], [build_client_types("b")], [build_client_types("a", "string")]):
        assert sync_checker.list_entry_errors("ctx.api.a.get().data.toFixed();", generated=generated)


def test_evicted_generated_types_are_sent_again(sync_checker):
    large = [TypeFile.from_text(None, f"{build_client_types(slug).text}{' ' * 5_000_000}") for slug in "ab"]
    for slug, file in zip("aba", [*large, large[0]], strict=True):
        assert sync_checker.list_entry_errors(f"ctx.api.{slug}.get();", generated=[file]) == []


def test_custom_target_can_import_its_own_module(sync_checker):
    assert sync_checker.list_errors(VALID_PLUGIN, target=PLUGIN) == []
    diagnostic = sync_checker.list_errors(VALID_PLUGIN)[0]
    assert (diagnostic["code"], "swarm-plugin" in diagnostic["message"]) == (2307, True)


@pytest.mark.parametrize(
    ("old", "new", "line", "names"),
    [
        ("export default plugin;", "", 1, ["'default'", "'Plugin'"]),
        ("default plugin", "default 1", 5, ["'default'", "'Plugin'"]),
        ("z.object({})", "{}", 3, ["'config'", "ZodType"]),
        ("key:", "kye:", 4, ["'kye'"]),
        ("export const", 'import type {} from "swarm-sdk"; export const', 3, ["swarm-sdk", "swarm-plugin", "zod"]),
    ],
)
def test_custom_target_enforces_its_imports_and_exports(sync_checker, old, new, line, names):
    (diagnostic,) = sync_checker.list_errors(VALID_PLUGIN.replace(old, new), target=PLUGIN)
    assert (diagnostic["file"], diagnostic["line"]) == ("plugin.ts", line)
    assert_names(diagnostic["message"], *names)
