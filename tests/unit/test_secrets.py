"""Tests of secret detection in copied files, and of masking in each encoding."""

import base64
import json
import os
import textwrap

import pytest

from cockpit_tui.checkouts import large_files
from cockpit_tui.checkouts.copied_files import REDACTION_MARKER, CopiedFiles
from cockpit_tui.checkouts.secret_detection import find_secrets_in_file
from cockpit_tui.process.output import LineBuffer, SecretMasker, TailBuffer
from cockpit_tui.repo.object_store import GitObjectStore
from cockpit_tui.repo.repository import Repository

TOKEN = "madeup9876543210fedcba"
ORDINARY_SETTINGS = """
DEBUG=true
PORT=8080
NODE_ENV=development
WORKERS=100000
BIND=127.0.0.1:8000
THEME=midnight
AWS_REGION=us-east-1
DB_NAME=shop2024
DB_USER=shopadmin
DB_PASSWORD=postgres
CACHE_PASSWORD=shopadmin
DATABASE_URL=postgres://test:test@localhost:5432/shop_test?sslmode=disable
API=https://api.example.com/v2/orders?format=json
WEBHOOK_URL=http://localhost:3000/hooks/stripe
LLM=claude-sonnet-4-5-20250929
MODEL=gpt-4o-mini
JWT_ALG=HS256
HASH=sha256
DB=sqlite3
TOKEN_TTL=3600000
MAX_TOKENS=100000
SORT_KEY=created_at
PASSWORD_MIN_LENGTH=12
AUTH_PROVIDER=google
GOOGLE_APPLICATION_CREDENTIALS=./keys/service.json
STRIPE_KEY=your-key-here
UNSET_KEY=
GREETING="Welcome to the shop!"
ADMIN=admin@example.com
TZ=America/New_York
LANG=en_US.UTF-8
ACCENT="#ff8800"
NODE_OPTIONS=--max-old-space-size=4096
UPLOADS=${HOME}/uploads
EXPIRES_IN=30days
DJANGO_SETTINGS_MODULE=shop.settings.development
FEATURES=internationalization,search
# Documentation: https://example.com/docs/configuration
"""


def test_ordinary_settings_are_not_secrets():
    assert find_secrets_in_file(".env", ORDINARY_SETTINGS) == set()


@pytest.mark.parametrize(
    ("file_name", "template"),
    [
        (".env", "export ANYTHING={} # for staging"),
        (".env.local", "A='{}'\nA=overridden"),
        (".env", "PORT=1\n# OLD={}"),
        (".env", 'this line is invalid\nA="{}"'),
        (".env", "\ufeffA={}\r\nB=1\r\n"),
        (".env", "DATABASE_URL=postgres://me:{}@db.example.com/shop"),
        (".env", 'CONNECTION="Server=db;User Id=me;Password={};"'),
        (".env", "SERVICE_URL=https://example.com/v1?a=1&key={}"),
        ("local.json", '{{"a": [{{"b": "{}"}}], "port": 8080}}'),
        ("local.json", '{{\n// comment\n"b": "{}",\n"port": 8080,\n}}'),
        ("local.yml", "a:\n  b: >-\n    {}\n  port: 8080"),
        ("local.yaml", "environment:\n  - A={}"),
        ("local.ini", "[a]\nb = {} ; comment\nport = 8080"),
        ("local.toml", "[a]\nb = ['{}']\nport = 8080"),
        ("settings.xml", "<server>\n<password>{}</password>\n</server>"),
        (".netrc", "machine example.com login me password {}"),
        (".pgpass", "db:5432:shop:me:{}"),
        ("value.txt", "{}\n"),
    ],
)
@pytest.mark.parametrize("secret", ["hunter2", "S3cret!pass", TOKEN])
def test_value_is_a_secret_whatever_its_name_and_file_format(file_name, template, secret):
    assert find_secrets_in_file(file_name, template.format(secret)) == {secret}


@pytest.mark.parametrize(
    ("line", "secret"),
    [
        ("SMTP_PWD=sunshine", "sunshine"),
        ("export API_TOKEN=first-secret", "first-secret"),
        ('private_key="second secret"', "second secret"),
        ("DOOR_PIN=4821", "DOOR_PIN=4821"),
        ('WALLET="correct horse battery staple"', "correct horse battery staple"),
        ("WALLET=correct-horse-battery-staple", "correct-horse-battery-staple"),
        (f"HOST={TOKEN}", TOKEN),
        (f"SENTRY_DSN=https://{TOKEN}@o1.example.invalid/2", TOKEN),
        (f"ALERT_URL=https://example.invalid/services/T01/{TOKEN}", TOKEN),
        (f'HEADER="Bearer {TOKEN}"', TOKEN),
        ("DATABASE_URL=postgres://test:test@db.example.com/shop", ":test@"),
        (f'PEM="-----BEGIN KEY-----\\n{TOKEN}\\n-----END KEY-----"', TOKEN),
        (f"-----BEGIN KEY-----\n{TOKEN}\n-----END KEY-----", TOKEN),
    ],
)
def test_only_the_secret_part_of_a_value_is_found(line, secret):
    assert find_secrets_in_file(".env", line) == {secret}


@pytest.mark.parametrize("encode", [base64.b64encode, base64.urlsafe_b64encode])
@pytest.mark.parametrize("line_break", ["", "\n", "\r\n    ", "\\n", '" +\n  "', '"\n  "', '",\n  "', " \\\n"])
def test_base64_is_masked_at_every_alignment_and_line_break(encode, line_break):
    secret = "a?b>c~d?e>f~madeup"
    masker = SecretMasker([secret])
    for prefix_length in range(12):
        encoded = encode(b"x" * prefix_length + secret.encode() + b"suffix").decode()
        masked = masker(line_break.join(encoded[index : index + 16] for index in range(0, len(encoded), 16)))
        before, after = masked.replace(line_break, "").split("[secret]")
        assert len(before) == (prefix_length * 8 + 5) // 6
        assert after == encoded[(prefix_length + len(secret)) * 8 // 6 :]


def test_wrapped_base64_is_masked_across_reads():
    output = TailBuffer(1000)
    line_buffer = LineBuffer(output, SecretMasker([TOKEN]))
    for line in textwrap.wrap(base64.b64encode(b"x" * 45 + TOKEN.encode()).decode(), 76):
        line_buffer.feed_bytes(f"{line}\n".encode())
    assert output.text == "eHh4" * 15 + "[secret]Q==\n"


def test_short_word_is_masked_only_as_a_whole_word():
    assert SecretMasker(["dragon"])(json.dumps("dragonfly\ndragon")) == '"dragonfly\\n[secret]"'


@pytest.fixture
def redact_text(repo, tmp_path):
    """Return a function that loads the copied file `local`, and returns `text` as a snapshot would store it."""
    copied_files = CopiedFiles(GitObjectStore(Repository.find_from_directory(repo.root)), ["local"])

    async def redact_text(text):
        await copied_files.load_secrets(SecretMasker())
        (tmp_path / "file").write_text(text)
        await copied_files.redact_secrets(tmp_path, copied_files.find_leaked_secrets(tmp_path, ["file"]), "HEAD")
        return (tmp_path / "file").read_text()

    return redact_text


async def test_file_of_ordinary_settings_can_be_committed_whole(repo, redact_text):
    repo.write_files({"local": ORDINARY_SETTINGS})
    assert await redact_text(ORDINARY_SETTINGS) == ORDINARY_SETTINGS


async def test_binary_key_file_is_redacted_in_base64(repo, redact_text):
    (repo.root / "local").write_bytes(bytes(range(255)))
    assert await redact_text(base64.encodebytes(bytes(range(255))).decode()) == f"{REDACTION_MARKER}\n"


async def test_secret_that_is_added_during_a_run_is_redacted(repo, redact_text):
    repo.write_files({"local": "A=1\n"})
    os.utime(repo.root / "local", (0, 0))
    assert await redact_text(TOKEN) == TOKEN
    repo.write_files({"local": f"A={TOKEN}\n"})
    assert await redact_text(TOKEN) == REDACTION_MARKER


async def test_secret_across_two_chunks_of_a_large_file_is_redacted(repo, redact_text, monkeypatch):
    monkeypatch.setattr(large_files, "CHUNK_BYTES", 1000)
    monkeypatch.setattr(large_files, "OVERLAP_BYTES", 100)
    repo.write_files({"local": f"A={TOKEN}\n"})
    assert await redact_text(" " * 2990 + TOKEN) == " " * 2990 + REDACTION_MARKER


@pytest.mark.parametrize("padding_bytes", [300_000, 3_000_000])
@pytest.mark.parametrize("template", ["A={}", '"apiKey": "{}",', "url: postgres://me:{}@db.example.com/shop"])
async def test_secret_of_a_large_copied_file_is_redacted(repo, redact_text, padding_bytes, template):
    repo.write_files({"local": ("# " + "text " * 199 + "\n") * (padding_bytes // 1000) + template.format(TOKEN)})
    assert await redact_text(TOKEN) == REDACTION_MARKER


async def test_ids_of_a_copied_data_set_are_not_secrets(repo, redact_text):
    ids = [f"{index:08x}-1234-5678-9abc-def012345678" for index in range(6000)]
    repo.write_files({"local": json.dumps([{"id": value} for value in ids])})
    assert await redact_text(ids[0]) == ids[0]
