"""An engine's settings, from its arguments and `RDURABLE_*` variables."""

import re
from base64 import b64decode
from difflib import get_close_matches
from typing import Annotated, Any, Literal, TypedDict
from urllib.parse import urlsplit

from pydantic import (
    BeforeValidator,
    ByteSize,
    Field,
    PrivateAttr,
    SecretStr,
    TypeAdapter,
    ValidationError,
    ValidationInfo,
    field_validator,
)
from pydantic_settings import BaseSettings, PydanticBaseSettingsSource, SettingsConfigDict

from .bounds import MAX_NAME, MAX_PARTITIONS, check_text
from .durations import Duration, expiry_ms, to_ms

_PREFIX = "RDURABLE_"
SCHEMES = "redis rediss unix redis+sentinel rediss+sentinel redis+cluster rediss+cluster".split()
_HOST = re.compile(r"(?:\[[^\]]+\]|[^:\[\]\s]*)(?::([0-9]{0,5}))?")
_SIZE = re.compile(r"[0-9]+(\.[0-9]+)? *[a-zA-Z]*")
_BLOB_STORE = re.compile(r"file:///[^?\0]+|(s3|gs|az)://[\w.-]+(/[^?\s]*)?(\?\S*)?")
_ARCHIVE = re.compile(
    r"sqlite(\+pysqlite)?:///(?!.*(:memory:|mode=memory))[^?\0].*|postgres(ql)?(\+\w+)?://.*"
)
_KEY = re.compile(r"([A-Za-z0-9_.-]{1,32}):([A-Za-z0-9+/_-]{43})=?")
_REDIS_MAX_VALUE = 512 * 2**20


def _count(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("it must be a number, not True or False")
    if isinstance(value, str) and re.fullmatch(r"\s*[0-9]{1,3}(,[0-9]{3})+\s*", value):
        return value.replace(",", "")
    return value


def _size(value: Any) -> int:
    try:
        if isinstance(value := _count(value), str) and not _SIZE.fullmatch(value := value.strip()):
            raise ValueError  # ByteSize ignores what follows a match, and would read "1,5MiB" as 1 byte
        return int(TypeAdapter(ByteSize).validate_python(value))
    except ValueError:
        raise ValueError('it must be a number of bytes, or a size like "4MiB"') from None


_Duration = Annotated[int, BeforeValidator(lambda value: to_ms(value, ""))]
_Expiry = Annotated[int | None, BeforeValidator(lambda value: expiry_ms(value, ""))]
_Count = Annotated[int, Field(ge=0), BeforeValidator(_count)]
_Positive = Annotated[int, Field(ge=1), BeforeValidator(_count)]
_Size = Annotated[int, Field(ge=1, le=_REDIS_MAX_VALUE), BeforeValidator(_size)]


def _written(default: str) -> Any:
    """A default as a user would write it, which validation turns into the field's type."""
    return Field(default=default)


class SettingOptions(TypedDict, total=False):
    """The settings as `Engine` takes them. A number may be text, as it is in the environment."""

    namespace: str | None
    event_buffer_ttl: Duration
    retention: Duration
    failed_retention: Duration
    dedupe_window: Duration
    request_timeout: Duration
    lease: Duration
    keep_warm: Duration
    max_warm_runs: int | str
    max_passes: int | str
    max_journal_entries: int | str
    max_payload_bytes: int | str
    max_stream_bytes: int | str
    max_retries: int | str
    max_crashes: int | str
    wait_for_replicas: int | str
    partitions: int | str | None
    public_url: str | None
    blob_store: str | None
    blob_threshold: int | str
    encryption_keys: str | None
    require_encryption: bool | str
    archive: str | None
    archive_retention: Duration


class Settings(BaseSettings):
    """Validated settings. Durations are milliseconds, and None stands for "forever"."""

    model_config = SettingsConfigDict(
        env_prefix=_PREFIX, env_ignore_empty=True, frozen=True, hide_input_in_errors=True
    )

    url: str = "redis://localhost:6379"
    namespace: str = "default"
    event_buffer_ttl: _Expiry = _written("forever")
    retention: _Expiry = _written("7d")
    # False stands for "forever" here, since None leaves it to `retention`.
    failed_retention: int | Literal[False] | None = None
    dedupe_window: _Expiry = _written("7d")
    request_timeout: _Duration = _written("10s")
    lease: _Duration = _written("10s")
    keep_warm: _Duration = _written("60s")
    max_warm_runs: _Count = 2_000
    max_passes: _Positive = 10_000
    max_journal_entries: _Positive = 200_000
    max_payload_bytes: _Size = _written("4MiB")
    max_stream_bytes: _Size = _written("8MiB")
    max_retries: _Count = 10
    max_crashes: _Positive = 5
    wait_for_replicas: _Count = 0
    partitions: Annotated[_Positive, Field(le=MAX_PARTITIONS)] | None = None  # as stored, else 1
    public_url: str | None = None
    blob_store: str | None = None
    blob_threshold: _Size = _written("128KiB")
    encryption_keys: SecretStr | None = None
    require_encryption: bool = False
    archive: str | None = None
    archive_retention: _Expiry = _written("forever")
    # Engine's `credentials`. It is no field, since no environment variable can hold one; model_copy keeps it.
    _credentials: Any = PrivateAttr(default=None)

    @classmethod
    def settings_customise_sources(
        cls,
        settings_cls: type[BaseSettings],
        init_settings: PydanticBaseSettingsSource,
        env_settings: PydanticBaseSettingsSource,
        dotenv_settings: PydanticBaseSettingsSource,
        file_secret_settings: PydanticBaseSettingsSource,
    ) -> tuple[PydanticBaseSettingsSource, ...]:
        return init_settings, env_settings  # the others have no files, and would double the time this takes

    @property
    def credentials(self) -> Any:
        return self._credentials

    @property
    def partition_count(self) -> int:
        """Until Redis says otherwise, a namespace is taken to have one."""
        return self.partitions or 1

    def with_partitions(self, count: int) -> "Settings":
        return self.model_copy(update={"partitions": count})

    def use_credentials(self, provider: Any) -> None:
        self._credentials = provider

    @field_validator("url")
    @classmethod
    def _check_url(cls, url: str) -> str:
        # No message quotes the URL: when it is malformed, any part of it may be the password.
        scheme, separator, rest = url.strip().partition("://")
        scheme = scheme.lower()
        if not separator or scheme not in SCHEMES:
            raise ValueError(f"it must start with one of {', '.join(f'{s}://' for s in SCHEMES)}")
        url = f"{scheme}://{rest}"
        if not _well_formed(url):
            raise ValueError(
                "it has a bad host, port or path. In a password, write / ? # [ ] as %2F %3F %23 %5B %5D"
            )
        return url

    @field_validator("namespace")
    @classmethod
    def _check_namespace(cls, namespace: str) -> str:
        return check_text(namespace, "the namespace", MAX_NAME)

    @field_validator("request_timeout", "lease")
    @classmethod
    def _check_positive(cls, ms: int) -> int:
        if not ms:
            raise ValueError('it must be longer than 0, like "10s"')
        return ms

    @field_validator("public_url")
    @classmethod
    def _check_public_url(cls, url: str | None) -> str | None:
        if url is None:
            return None
        if not re.fullmatch(r"(?i)https?://[^\s/?#]+[^\s?#]*", url := url.strip()):
            raise ValueError('it must be like "https://example.com/base", with no query or fragment')
        return url.rstrip("/")

    @field_validator("blob_store")
    @classmethod
    def _check_blob_store(cls, url: str | None) -> str | None:
        if url is not None and not _BLOB_STORE.fullmatch(url := url.strip()):
            raise ValueError('it must be like "file:///var/blobs", "s3://bucket/path", "gs://…" or "az://…"')
        return url

    @field_validator("encryption_keys")
    @classmethod
    def _check_encryption_keys(cls, keys: SecretStr | None) -> SecretStr | None:
        if keys is not None:
            parse_keys(keys.get_secret_value())
        return keys

    @field_validator("require_encryption")
    @classmethod
    def _check_require_encryption(cls, required: bool, info: ValidationInfo) -> bool:
        if required and not info.data.get("encryption_keys"):
            raise ValueError("it needs encryption_keys, which this process does not have")
        return required

    @field_validator("failed_retention", mode="plain")
    @classmethod
    def _read_failed_retention(cls, value: Any) -> int | Literal[False] | None:
        if value is None:
            return None
        ms = expiry_ms(value, "")
        return False if ms is None else ms

    @field_validator("archive")
    @classmethod
    def _check_archive(cls, url: str | None) -> str | None:
        if url is not None and not _ARCHIVE.fullmatch(url := url.strip()):
            raise ValueError(
                'it must be like "sqlite:///runs.db", "sqlite:////var/runs.db" or "postgresql://user@host/db"'
            )
        return url

    def __repr_args__(self) -> list[tuple[str | None, Any]]:
        return [
            (
                name,
                redact(value) if value and name in ("url", "public_url", "blob_store", "archive") else value,
            )
            for name, value in super().__repr_args__()
        ]


def _well_formed(url: str) -> bool:
    scheme, _, rest = url.partition("://")
    try:
        if scheme == "unix":
            parts = urlsplit(url)
            return bool(parts.path) and not parts.netloc.rpartition("@")[2]
        authority, path = re.split(r"(?=[/?#])|$", rest, maxsplit=1)
        user, _, hosts = authority.rpartition("@")
        urlsplit(f"//{user}@host")
    except ValueError:
        return False
    # An unescaped / or # in the password ends the authority early and strands the @ after it.
    if "#" in path or "@" in re.sub(r"=[^&]*", "", path):
        return False
    matches = [_HOST.fullmatch(host) for host in hosts.split(",")]
    return all(match and int(match[1] or 0) < 2**16 for match in matches)


def parse_keys(text: str) -> dict[str, bytes]:
    """Read `encryption_keys`. No message quotes it, as any part of a malformed one may be a key."""
    keys = {}
    for number, part in enumerate(text.split(","), 1):
        if not (match := _KEY.fullmatch(part.strip())):
            raise ValueError(
                f'key {number} must be "<name>:<base64 of 32 bytes>", with a name of up to 32 letters, '
                "digits, dots, dashes or underscores. Make a key with `openssl rand -base64 32`"
            )
        if match[1] in keys:
            raise ValueError(f"key {number} has the name of an earlier one")
        keys[match[1]] = b64decode(match[2].replace("-", "+").replace("_", "/") + "=")
    return keys


def load_settings(**given: Any) -> Settings:
    """Read the settings: arguments first, then the environment, then the defaults."""
    for name in given:
        if name not in Settings.model_fields:
            nearest = get_close_matches(name.lower(), Settings.model_fields, n=1, cutoff=0)[0]
            raise TypeError(f"unknown setting {name!r}. Did you mean {nearest!r}?")
    given = {k: v for k, v in given.items() if v is not None or k not in ("url", "namespace")}
    try:
        return Settings(**given)
    except ValidationError as exc:
        error = exc.errors(include_input=False)[0]
    name = str(error["loc"][0])
    source = "" if name in given else f" (from {_PREFIX}{name.upper()})"
    problem = error["msg"].removeprefix("Value error, ").replace("Input should", "it should")
    expiries = ("event_buffer_ttl", "retention", "dedupe_window", "archive_retention")
    if given.get(name, ...) is None and name in expiries:
        problem = 'it cannot be None. Write "forever" to switch it off'
    raise ValueError(f"bad setting {name}{source}: {problem.rstrip('.')}.")


def redact(url: str) -> str:
    """Give `url` with its passwords starred out, even if they were not percent-encoded."""
    url = re.sub(r"(?i)([?&]\w*(?:password|key|secret|token|sas)\w*=)[^&]*", r"\1***", url)
    scheme, rest = re.split(r"(?<=://)", url, maxsplit=1) if re.match(r"\s*[\w+]+://", url) else ("", url)
    user, at, host = rest.rpartition("@")
    if not at or rest.startswith("/"):  # a socket's path may hold an @
        return url
    # With no colon, redis-cli takes all of it as the password.
    name, colon, _ = user.partition(":")
    return f"{scheme}{name + colon if colon else ''}***@{host}"
