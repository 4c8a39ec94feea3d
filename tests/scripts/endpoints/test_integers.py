from tests.scripts.endpoints.test_endpoints import save_script


def test_endpoint_passes_a_64_bit_id_as_a_string(server, lead):
    name = save_script(lead, "export default (args: unknown) => args;")
    endpoint = lead.call_tool("script-apis", action="create", scriptId=name, authMode="none")["data"]
    response = server.http.post(endpoint["url"], json={"id": 2**63 - 1, "count": 2})
    assert response.json()["result"] == {"id": "9223372036854775807", "count": 2}
