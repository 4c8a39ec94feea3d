"""`ctx.api` with OpenAPI, from registering a spec to the requests that the remote receives."""

import json

import pytest

from tests.connections.mock_http_server import MockResponse
from tests.connections.mock_oauth_provider import MockOAuthProvider
from tests.connections.oauth.test_service import EXPIRED, Account
from tests.connections.support import LONG_ID, PetApi, build_pet_spec, build_typed_script
from tests.errors import assert_error, assert_names
from tests.harness import create_unique_name

pytestmark = pytest.mark.slow


@pytest.fixture
def api(lead, remote):
    return PetApi(lead, remote, auth={"type": "bearer", "secret": "a-made-up-pet-secret"})


def test_endpoint_script_calls_an_oauth_api_without_seeing_the_token(each_server, remote):
    lead, worker, provider = each_server.add_agent(isLead=True), each_server.add_agent(), MockOAuthProvider(remote)
    account, name = Account(lead, provider), create_unique_name("report")
    provider.lifetime = EXPIRED
    assert account.open_url(account.get_callback_url()).status_code == 200
    provider.lifetime = 3600
    api = PetApi(lead, remote, auth={"type": "oauth", "authorizationId": account.authorization["id"]})
    body = f"""const me = await ctx.api.{api.slug}.whoami();
        await ctx.fs.writeFile("/afs/{name}.md", `# ${{me.email?.toUpperCase()}}\\n`);
        const key = ctx.stdlib.Redacted.value(ctx.swarm.config.get("connection.{api.slug}.oauth")!);
        const seen = [...JSON.stringify([me, key])].reverse().join("");
        return {{ report: await ctx.fs.readFile("/afs/{name}.md"), seen }};"""
    lead.call_tool("script-upsert", name=name, source=build_typed_script(body), scope="global")
    endpoint = lead.call_tool("script-apis", action="create", scriptId=name, agentId=worker.id)["data"]
    response = each_server.http.post(endpoint["url"], json={}, headers={"Authorization": f"Bearer {endpoint['token']}"})
    assert endpoint["url"].startswith(f"{each_server.url}/api/x/script/")
    result, placeholder = response.json()["result"], f"[REDACTED:connection.{api.slug}.oauth]"
    assert (result["report"], provider.refreshes) == ("# ACCOUNT@EXAMPLE.TEST\n", 1)
    # Reversed in the script, so that output redaction cannot hide what the script received.
    assert json.loads(result["seen"][::-1]) == [{"email": "account@example.test", "token": placeholder}, placeholder]
    assert lead.evaluate_script(f"return await ctx.fs.readFile('/afs/{name}.md')") == result["report"]


def test_parameters_and_bodies_are_sent_as_declared(api, worker, remote):
    names = api.evaluate_script(
        worker,
        f"""await api.petsGet({{ path: {{ id: "a/b ?#" }}, query: {{ per_page: 5 }}, header: {{ "x-why": "so" }} }});
        await api.addPet({{ body: {{ name: "é", id: {LONG_ID}n, friends: [{{ name: "b", id: "{LONG_ID}" }}] }} }});
        await api.postForm({{ body: {{ a: "x&y=z", tags: ["1", "2"] }} }});
        await api.putPhotos({{ body: {{ note: "hi", photo: new File([new Uint8Array([0, 255])], "p.png") }} }});
        return Object.keys(api)""",
    )
    assert names == ["petsGet", "addPet", "postForm", "putPhotos", "whoami"]
    get_request, add_request, form, upload = remote.requests[1:]
    assert get_request.target == "/pets/a%2Fb%20%3F%23?per_page=5"
    assert get_request.headers.items() >= {"x-why": "so", "authorization": "Bearer a-made-up-pet-secret"}.items()
    assert json.loads(add_request.body) == {"name": "é", "id": LONG_ID, "friends": [{"name": "b", "id": LONG_ID}]}
    assert form.body == b"a=x%26y%3Dz&tags=1&tags=2"
    assert upload.headers["content-type"].startswith("multipart/form-data; boundary=")
    assert b'filename="p.png"' in upload.body
    assert b"\r\n\r\n\0\xff\r\n" in upload.body
    assert "#/nowhere" in api.registered["warnings"][0]


def test_invalid_argument_throws_before_sending(api, worker, remote):
    for call, expected in {
        "petsGet({ id: '1' })": "Write `path: { id: … }`",
        "petsGet({ path: { id: '1' }, query: { perPage: 1 } })": "Write `query: { per_page: … }`",
        "petsGet({ path: { id: '1' }, query: { colour: 1 } })": "`query` has no `colour`",
        "petsGet({ path: { id: '..' } })": "another route",
        "petsGet()": "`path: { id: … }` is required",
        f"petsGet({{ path: {{ id: {LONG_ID} }} }})": "cannot be carried exactly",
        f"addPet({{ body: {{ name: 'a', id: {LONG_ID} }} }})": "cannot be carried exactly",
        "addPet({ name: 'a' })": "Write `body: { name: … }`",
        "addPet({ body: { nmae: 'a' } })": "`name`",
    }.items():
        assert expected in api.get_error_message(worker, call), call
    assert [request.path for request in remote.requests] == ["/spec"]


def test_response_is_parsed_and_an_error_status_throws_unless_raw(api, worker, remote):
    remote.set_responses("/pets/1", MockResponse({"id": LONG_ID, "name": "a"}))
    remote.set_responses("/pets", MockResponse({"why": "full"}, 503))
    assert api.evaluate_script(worker, "return await api.petsGet({ path: { id: 1 } })") == {
        "id": str(LONG_ID),
        "name": "a",
    }
    assert "503 Service Unavailable: {" in api.get_error_message(worker, "addPet({ body: { name: 'a' } })")
    assert (
        api.evaluate_script(worker, "return (await api.addPet({ body: { name: 'a' } }, { raw: true })).status") == 503
    )
    assert remote.count_requests("/pets") == 2


def test_calls_are_type_checked_and_refresh_lists_broken_scripts(api, worker):
    name, use = create_unique_name("pets"), f"const pet = await ctx.api.{api.slug}.petsGet({{ path: {{ id: '1' }} }});"
    worker.call_tool(
        "script-upsert", name=name, source=build_typed_script(f"{use} return pet.friends?.[0].name.length")
    )
    for invalid_body, expected in {
        f"{use} return pet.nmae": "nmae",
        use.replace("petsGet", "petGet"): "petsGet",
    }.items():
        assert expected in json.dumps(
            worker.call_tool_expecting_error(
                "script-upsert", name=create_unique_name("wrong"), source=build_typed_script(invalid_body)
            )
        )
    in_python = f"async def main(args, ctx):\n    return await ctx.api.{api.slug}.whoami()\n"
    worker.call_tool("script-upsert", name=create_unique_name("python"), source=in_python, language="python")
    assert "per_page?" in json.dumps(worker.call_tool("script-query-types", topics=[api.slug]))
    assert "brokenScripts" not in api.run_action("refresh")
    del api.spec["paths"]["/pets/{id}"]
    assert [item["name"] for item in api.run_action("refresh")["brokenScripts"]] == [name]


def test_a_failed_refresh_keeps_the_operations(api, lead, worker, remote):
    remote.set_responses("/spec", MockResponse("<html>"))
    assert_names(
        lead.call_tool_expecting_error("script-connections", action="refresh", slug=api.slug)["error"],
        "openapi",
        "swagger",
    )
    assert api.evaluate_script(worker, "return (await api.whoami()).target") == "/api"


def test_scoped_connection_is_visible_to_its_agent_and_changed_only_by_a_lead(lead, worker, other, remote):
    api = PetApi(lead, remote, scope="agent", scopeId=worker.id)
    scope = {"scope": "agent", "scopeId": worker.id}

    def get_visibility(agent):
        listed = api.slug in [
            item["slug"] for item in agent.call_tool("script-connections", action="list")["connections"]
        ]
        return listed, api.slug in agent.evaluate_script("return Object.keys(ctx.api)")

    assert (get_visibility(worker), get_visibility(other)) == ((True, True), (False, False))
    assert_error(
        worker.call_tool_expecting_error("script-connections", action="delete", slug=api.slug), "forbidden", "lead"
    )
    api.run_action("disable", **scope)
    assert get_visibility(worker) == (True, False)
    api.run_action("delete", **scope)
    assert get_visibility(worker) == (False, False)


def test_secret_is_deleted_with_its_connection(each_server, remote, other_remote):
    lead, worker = each_server.add_agent(isLead=True), each_server.add_agent()
    api, agent_scope = (
        PetApi(lead, remote, auth={"type": "bearer", "secret": "made-up-for-all"}),
        {"scope": "agent", "scopeId": worker.id},
    )
    private = {
        "openapiSpecJson": json.dumps(build_pet_spec(other_remote.url)),
        "auth": {"type": "bearer", "secret": "made-up-for-one"},
    }
    api.run_action("upsert-openapi", **agent_scope, **private)
    api.evaluate_script(worker, "await api.whoami()")
    api.run_action("delete", **agent_scope)
    api.evaluate_script(worker, "await api.whoami()")
    assert [item.requests[-1].headers["authorization"] for item in (other_remote, remote)] == [
        "Bearer made-up-for-one",
        "Bearer made-up-for-all",
    ]
    api.run_action("upsert-openapi", auth={"type": "bearer", "configKey": "PETS_KEY"})
    assert api.slug not in json.dumps(lead.call_tool("list-config"))
