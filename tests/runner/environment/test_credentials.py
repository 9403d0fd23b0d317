"""Recognising credentials, and finding the variables that a problem names."""

import os
from pathlib import Path

import pytest

from hillclimbd.model.problem import Problem
from hillclimbd.runner.environment.credentials import is_credential, secret_parts
from hillclimbd.runner.environment.standard_variables import is_standard
from hillclimbd.runner.environment.variables import without_credentials
from hillclimbd.runner.problems.named_variables import named_variables


def test_a_credentials_name_needs_no_underscore():
    environment = {"GHTOKEN": "a", "CLIENTSECRET": "b", "OPENAIAPIKEY": "c", "MAX_TOKENS": "9"}
    assert without_credentials(environment, {}) == {"MAX_TOKENS": "9"}


@pytest.mark.parametrize(
    ("name", "value", "secret"),
    [
        ("OPENAI_API_KEY_2", "made-up", "made-up"),
        ("GH_TOKEN_WORK", "made-up", "made-up"),
        ("MYSQL_PWD", "1234", "1234"),
        ("AWS_SECRET_ACCESS_KEY", "/made/up", "/made/up"),
        ("npm_config_//host/:_authToken", "made-up", "made-up"),
        ("ANY", "sk-" + "a" * 20, "sk-" + "a" * 20),
        ("ANY", "0123456789abcdef" * 2, "0123456789abcdef" * 2),
        ("UV_INDEX", "https://made-up@example.invalid", "made-up"),
        ("DATABASE", "postgres://me:made-up@example.invalid", "made-up"),
        ("DATABASE", "Server=db;Password=made-up;", "made-up"),
        ("DATA_URL", "https://example.invalid/data?a=1&sig=made-up", "made-up"),
        ("GOOGLE_APPLICATION_CREDENTIALS", __file__, None),
        ("SSH_AUTH_SOCK", "/absent", None),
    ],
)
def test_credentials(name, value, secret):
    assert is_credential(name, value)
    assert secret_parts(name, value) == ([secret] if secret else [])


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("PWD", "/home"),
        ("N_PASS", "3"),
        ("MAX_TOKENS", "16000"),
        ("TOKENIZERS_PARALLELISM", "no"),
        ("TOKEN_LIMIT", "4096"),
        ("CODEX_REFRESH_TOKEN_URL_OVERRIDE", "http://localhost"),
        ("KEY_LENGTH", "2048"),
        ("MODEL", "Qwen/Qwen2.5-Coder-32B-Instruct"),
        ("CUDA_VISIBLE_DEVICES", "GPU-8932f937-d72c-4106-c12f-20bd9faed9f6"),
        ("JAVA_HOME", "/nix/store/0123456789abcdfghijklmnpqrsvwxyz-jdk"),
        ("_ModuleTable001_", "X01vZHVsZVRhYmxlXyA9IHsKTVR2ZXJzaW9uID0gMywK"),
        ("REPOSITORY", "ssh://git@example.invalid/a.git"),
    ],
)
def test_what_is_no_credential(name, value):
    assert not is_credential(name, value)


def test_the_allowlist_takes_no_neighbours():
    for name in "GOOGLE_PROJECT", "LD_SDK", "CCARD", "VAULT_PATH", "AWS_PROFILE", "GITHUB_ACTOR":
        assert not is_standard(name, "made-up")


def test_large_and_odd_files_hide_no_script(tmp_path):
    for folder in "a-data", "src":
        (tmp_path / folder).mkdir()
    for number in range(2100):
        (tmp_path / f"a-data/{number}.dat").write_text("1 2 3")
    with (tmp_path / "huge.dat").open("wb") as huge:
        huge.truncate(1 << 34)
    (tmp_path / "long.json").write_text("1," * (1 << 18) + "TOO_FAR")
    os.mkfifo(tmp_path / "pipe.py")
    (tmp_path / "loop").symlink_to("loop")
    (tmp_path / "src/up").symlink_to("..")
    (tmp_path / "src/main.c").write_text('getenv("SIZE")', encoding="utf-16")
    (tmp_path / "config.yaml").write_text("llm: {api_key: '${LLM}'}")
    problem = Problem(id="toy", metric="points", higher_is_better=True)
    names = ["SIZE", "TOO_FAR", "LLM"]
    assert named_variables(problem, [tmp_path], Path("/runs"), names) == ["SIZE"]
