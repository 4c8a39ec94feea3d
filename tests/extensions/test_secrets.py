"""Secrets in an extension's config and state."""

import pytest

from tests.extensions.support import post_task
from tests.harness import create_unique_name

pytestmark = pytest.mark.slow


def test_random_config_value_with_a_credential_word_is_redacted_and_cannot_be_stored_in_state(install, operator):
    config = {"stripeKey": create_unique_name("9"), "stateKey": "daily-counter"}
    body = """api.on("pre.task.create", async (_, ctx) => {
        const { stripeKey, stateKey } = ctx.config as Record<string, string>;
        await ctx.state.set(stateKey, await ctx.state.set("copy", stripeKey).then(() => "stored", () => "rejected"));
    });"""
    schema = 'import { z } from "zod"; export const config = z.object({ stripeKey: z.string(), stateKey: z.string() });'
    extension = install(body, schema, config=config).enable()
    assert config["stripeKey"] not in str(extension.get_record())
    assert post_task(operator, "Any task").is_success
    assert (extension.get_state("daily-counter"), extension.get_state("copy")) == ("rejected", None)
