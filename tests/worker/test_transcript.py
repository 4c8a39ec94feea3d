import pytest

from swarmlet.worker.transcript import CredentialRedactor, find_credentials

SECRET = "a-made-up-credential"


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("DB_PWD", SECRET),
        ("GPG_PASSPHRASE", SECRET),
        ("TOKEN_FOR_CI", SECRET),
        ("DEPLOY_KEY", f"first line of the key\n{SECRET}\nlast line of the key"),
        ("HTTPS_PROXY", f"http://user:{SECRET}@proxy.example:3128"),
        ("GIT_CONFIG_VALUE_0", f"AUTHORIZATION: basic {SECRET}"),
    ],
)
def test_a_credential_in_the_workers_environment_is_redacted(name, value):
    assert CredentialRedactor(find_credentials({name: value}))(f"<{SECRET}>") == f"<[REDACTED:{name}]>"


@pytest.mark.parametrize("name", ["SSH_AUTH_SOCK", "GIT_CONFIG_KEY_0", "TOKEN_FILE", "GIT_AUTHOR_NAME", "PATH"])
def test_an_ordinary_variable_is_not_redacted(name):
    assert find_credentials({name: "an-ordinary-value"}) == {}
