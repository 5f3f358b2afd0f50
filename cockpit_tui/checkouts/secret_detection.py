"""Classification of a copied file's values into secrets and ordinary settings.

A value is a secret unless its form or its name shows that it is a setting, such as `8080`, `development` or a URL
without credentials. A name never exempts a value that looks generated.
"""

import re
from collections.abc import Iterator
from urllib.parse import unquote

from cockpit_tui.checkouts.settings_files import parse_settings, scan_settings

MIN_SECRET_LENGTH = 6

_SECRET_NAME_PATTERN = re.compile(
    r"passw|passphrase|secret|(^|_)(pass|pw|pwd|pin|salt|pepper|sig|signature|auth|credentials?|mnemonic)(_\d+)?$"
    r"|(token|(?<!sort_)(?<!partition_)(?<!primary_)(?<!foreign_)(?<!cache_)key)s?(_\d+|_base|_prod|_dev|_test)?$"
)
_SETTING_NAME_PATTERN = re.compile(
    r"(host|name|user|port|region|zone|bucket|database|schema|table|queue|topic|env|environment|stage|mode|level|model"
    r"|version|image|tag|branch|driver|engine|provider|backend|adapter|type|method|algorithm|format|encoding|charset"
    r"|locale|lang|language|(^|_)tz|path|dir|directory|file|url|uri|endpoint|domain|origin|prefix|header|scope|title"
    r"|description|message|email|from|color|pattern|cron|schedule|command|option|opt|flag|arg|module|class|timeout|ttl"
    r"|length|size|limit|count|round|policy|manager|enabled|(^|_)(max|min)_\w+)s?$"
)
_PLACEHOLDER_PATTERN = re.compile(
    r"true|false|yes|no|on|off|null|none|nil|(en|dis)abled|required|optional|default|basic|bearer|local(host)?"
    r"|dev(elopment)?|prod(uction)?|staging|test(ing)?|example|dummy|todo|unused|pass(word)?|secret|token|admin|root"
    r"|user|guest|postgres(ql)?|mysql|redis|minio(admin)?|change[-_]?(me|it)"
    r"|x+|\*+|your[-_ ].*|<.*>|\$\{.*\}|\$[A-Z_]+",
    re.IGNORECASE,
)
# A word, a number, a quantity such as 512mb, a version, or a technical term that contains digits.
_ORDINARY_WORD_PATTERN = re.compile(
    r"[^\W\d]+|v?\d+[A-Za-z]{,7}|[A-Za-z]{1,3}\d{1,3}[a-z]?|\d+[xT]\d+"
    r"|(?i:(base|oauth|python|sqlite|mysql|postgres|psycopg|redis|node|java|ipv|https?|tlsv|latin|argon|pbkdf|log|win"
    r"|amd|arm|float|int|llama|qwen|alpha|beta|auth|route)\d+[a-z]{,2}|utf8mb\d)"
)
_PLAIN_TEXT_PATTERN = re.compile(r"([\w\s.,:/~*+=%()\[\]'\\-]|\$\{\w+\}|(?<!\S)@|@(?=[\w-]+\.\w))*|(?=[^ ]* ).*[.!?]")
_URL_PATTERN = re.compile(r"\w://(?:(?P<userinfo>[^/\s]*)@)?(?P<host>[^/?#\s]*)(?P<rest>\S*)")
_DSN_PASSWORD_PATTERN = re.compile(r"^\w+:(\S+)@(?:tcp|unix)\(")
_NESTED_SETTING_PATTERN = re.compile(r"""(?:^|[\s;&?#,{])["']?([\w.-]+)(?:=|": ?)["']?([^\s;&"'=][^\s;&"']*)""")
_TOKEN_PATTERN = re.compile(r"[A-Za-z0-9+/_-]{16,}=*")
_UUID_PATTERN = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}", re.IGNORECASE)


def find_secrets_in_file(file_name: str, text: str) -> set[str]:
    """Return the secrets in `text`, which is the content of a settings file or a key file."""
    secrets: set[str] = set()
    settings = parse_settings(file_name, text)
    if settings is None:
        settings = list(scan_settings(text))
        if file_name.endswith("pgpass"):
            settings = [("password", line.split(":", 4)[-1]) for line in text.splitlines() if line.count(":") >= 4]
        elif not settings and len(text.split()) == 1:
            settings = [(file_name.removesuffix(".txt"), text.strip())]
        settings += [("url", match[0].rstrip("\"',;")) for match in _URL_PATTERN.finditer(text)]
        secrets.update(_iter_generated_tokens(text))
    else:
        secrets.update(_iter_generated_tokens("\n".join(re.findall(r"(?m)(?:^|\s)[#;].*", text))))
    # A password that equals the user name, as in a development database, cannot be told from that name.
    user_names = {value for name, value in settings if re.search(r"(user|name|_db|database)$", name, re.IGNORECASE)}
    secrets.update(secret for name, value in settings for secret in _iter_secrets(name, value.strip()))
    return secrets - {value for value in user_names if _is_ordinary_text(value)}


def _iter_secrets(name: str, value: str) -> Iterator[str]:
    """Yield `value`, or the parts of it, that must be masked."""
    if _PLACEHOLDER_PATTERN.fullmatch(value) or not value or (value.startswith("-----") and "\n" not in value):
        return
    if "\n" in value or ("\\n" in value and value.startswith("-----")):
        for line in re.split(r"\n|\\n", value):
            yield from _iter_secrets(name, line.strip())
        return
    snake_case_name = re.sub(r"(?<=[a-z])(?=[A-Z])|[\W_]+", "_", name).lower()
    is_setting_name = bool(_SETTING_NAME_PATTERN.search(snake_case_name))
    is_secret_name = not is_setting_name and bool(_SECRET_NAME_PATTERN.search(snake_case_name))
    if urls := list(_URL_PATTERN.finditer(value)):
        for url in urls:
            yield from _iter_url_secrets(url, is_webhook="hook" in snake_case_name)
        return
    yield from _DSN_PASSWORD_PATTERN.findall(value)
    nested_settings = _NESTED_SETTING_PATTERN.findall(value)
    for nested_name, nested_value in nested_settings:
        yield from _iter_secrets(nested_name, nested_value)
    is_path = value.startswith(("/", "./", "../", "~/")) and not any(_iter_generated_tokens(value))
    if is_secret_name and not is_path:
        # Alone, a short value would match unrelated text.
        yield value if len(value) >= MIN_SECRET_LENGTH else f"{name}={value}"
    elif is_setting_name or (nested_settings and re.match(r"[-{]|[A-Za-z_ ]+=", value)):
        yield from _iter_generated_tokens(value)
    elif len(value) >= MIN_SECRET_LENGTH and not _is_ordinary_text(value):
        yield value
    if " " in value:  # as in `Bearer TOKEN`
        yield from _iter_generated_tokens(value)


def _iter_url_secrets(url: re.Match[str], *, is_webhook: bool) -> Iterator[str]:
    user_name, _, password = (url["userinfo"] or "").partition(":")
    is_local = bool(re.fullmatch(r"(127\.0\.0\.1|[\w-]+)(:\d+)?", url["host"]))
    is_default = _PLACEHOLDER_PATTERN.fullmatch(password) or password == user_name
    if password and not (is_default and is_local) and not password.startswith("${"):
        is_distinctive = len(password) >= MIN_SECRET_LENGTH and not is_default
        yield from (password, unquote(password)) if is_distinctive else [f":{password}@"]
    yield from _iter_generated_tokens(user_name)
    path, _, query = url["rest"].partition("?")
    for segment in re.split("[/:]", path):
        yield from _iter_generated_tokens(segment)
    for name, value in _NESTED_SETTING_PATTERN.findall(f"{path}?{query}"):
        yield from _iter_secrets(name, value)
    if is_webhook and not is_local and path.strip("/"):
        yield url["host"] + path
    elif is_webhook:
        yield from _iter_generated_tokens(url["host"])


def _iter_generated_tokens(text: str) -> Iterator[str]:
    return (token for token in _TOKEN_PATTERN.findall(text) if _looks_generated(token))


def _looks_generated(text: str) -> bool:
    """Return whether `text` contains a UUID, or a long run of characters that is not made of words."""
    for run in re.findall(r"[A-Za-z0-9]{12,}", text):
        words = re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|\d+", run)
        is_unpronounceable = len(re.findall(r"\d", run)) >= 5 or re.search(r"(?i)[^aeiouy\d]{6}", run)
        if len(run) < 3 * len(words) or (len(run) >= 16 and is_unpronounceable):
            return True
    return bool(_UUID_PATTERN.search(text))


def _is_ordinary_text(value: str) -> bool:
    """Return whether `value` consists of words and numbers, as names, hosts, paths and versions do."""
    if re.fullmatch(r"#[0-9A-Fa-f]{3,8}", value):
        return True
    is_passphrase = re.fullmatch(r"[a-z]{3,}( [a-z]{3,}){3,}|[a-z]{4,}(-[a-z]{4,}){3,}", value)
    has_random_case = re.fullmatch(r"[A-Za-z]?([a-z]{1,2}[A-Z]{1,3}){3,}[a-z]{,2}", value)
    if is_passphrase or has_random_case or _looks_generated(value) or not _PLAIN_TEXT_PATTERN.fullmatch(value):
        return False
    return all(_ORDINARY_WORD_PATTERN.fullmatch(word) for word in re.findall(r"[^\W_]+", value))
