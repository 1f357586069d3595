"""A value is masked for its name or its form, and an ordinary one is left alone."""

import pytest

from pratique.credentials.secrecy import secrets_in


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("CASSANDRA_KEYSPACE", "analytics"),
        ("JIRA_PROJECT_KEY", "PLATFORM"),
        ("GIT_AUTHOR_NAME", "Jane Smith"),
        ("GIT_AUTHOR_EMAIL", "jane@example.com"),
        ("MODEL", "gpt-4o-mini"),
        ("PROVIDER", "OpenAI"),
        ("DB_HOST", "db.eu-west-1.example.com"),
        ("AUTH_MODE", "disabled"),
        ("Accept", "application/vnd.github+json"),
    ],
)
def test_an_ordinary_value_is_no_secret(name, value):
    assert list(secrets_in(value, name)) == []


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("MNEMONIC", "correct-horse-battery-staple"),
        ("SLACK_WEBHOOK", "https://hooks.example.com/my-private-topic"),
        ("Authorization", "letmein"),
        ("AUTH_MODE API_KEY", "letmein"),
        ("APIKEY", "letmein"),
        ("X", "p@ssword"),
        ("X", "f3a9c1d27be04a55.example.com"),
    ],
)
def test_a_secret_is_known_by_its_name_or_its_form(name, value):
    assert value in secrets_in(value, name)


def test_a_password_that_is_also_the_users_name_is_masked_only_inside_its_url():
    url = "postgres://postgres:postgres@db/app"

    assert list(secrets_in(url, "DATABASE_URL")) == [url]
    assert "hunter2" in secrets_in("postgres://postgres:hunter2@db/app", "DATABASE_URL")
