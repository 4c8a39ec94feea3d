def test_released_runs_are_found_by_their_script_id(server):
    runs = [
        run for run in server.operator.request_json("GET", "/api/script-runs?limit=500")["runs"] if "scriptScope" in run
    ]
    assert runs
    for run in runs:
        script = server.operator.request_json("GET", f"/api/scripts/{run['scriptId']}")["script"]
        assert (script["name"], script["scope"]) == (run["scriptName"], run["scriptScope"])
