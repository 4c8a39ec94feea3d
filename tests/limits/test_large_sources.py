"""The parser's scope tracking, which is replaced to keep its time linear."""

import pytest


@pytest.mark.parametrize("statements", ["const a = 1; const a = 2;", "let a; { var a; }", "{ function a() {} let a; }"])
def test_duplicate_declaration_fails_with_its_line_and_name(worker, statements):
    error = worker.run_script(statements)["runtimeError"]
    assert (error["name"], error["userScriptLine"]) == ("SyntaxError", 2)
    assert "'a'" in error["message"]


def test_legal_redeclarations_run(worker):
    assert (
        worker.evaluate_script("var a = 1; var a = 2; try { throw 0 } catch (b) { var b; } { let a = 3; } return a")
        == 2
    )


def test_source_with_thirty_thousand_declarations_runs(worker):
    declarations = "".join(f"const v{index}: number = {index};" for index in range(30_000))
    assert worker.evaluate_script(f"{declarations} return v29999") == 29_999
