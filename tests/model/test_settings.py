import os
import re
import traceback
from datetime import timedelta
from pathlib import Path

import pytest

from rdurable.model.settings import Settings, load_settings, redact

DOCS = Path(__file__).parents[2] / "docs"


@pytest.fixture(autouse=True)
def clean_environment(monkeypatch):
    for name in list(os.environ):
        if name.upper().startswith("RDURABLE_"):
            monkeypatch.delenv(name)


def test_the_documented_defaults_are_the_real_ones():
    rows = dict(re.findall(r"^\| `(\w+)` \| (?:`(.*?)`|none) \|", (DOCS / "settings.md").read_text(), re.M))
    assert rows.keys() == Settings.model_fields.keys()
    assert load_settings(**{name: value for name, value in rows.items() if value}) == load_settings()


def test_arguments_beat_the_environment(monkeypatch):
    for name, value in {
        "URL": " REDISS://cache:6380/1\n",
        "NAMESPACE": "{shop}: 😀",
        "LEASE": "1m",
        "KEEP_WARM": "0",
        "RETENTION": "forever",
        "MAX_PAYLOAD_BYTES": "1 MiB",
        "MAX_PASSES": "20,000",
        "MAX_RETRIES": "",
        "PUBLIC_URL": "https://example.com/flows/",
        "SOMETHING_ELSE": "1",
    }.items():
        monkeypatch.setenv(f"RDURABLE_{name}", value)
    s = load_settings(url=None, namespace=None, lease=timedelta(seconds=2))
    assert (s.url, s.namespace) == ("rediss://cache:6380/1", "{shop}: 😀")
    assert (s.lease, s.keep_warm, s.retention, s.dedupe_window) == (2_000, 0, None, 604_800_000)
    assert (s.max_payload_bytes, s.max_passes, s.max_retries) == (2**20, 20_000, 10)
    assert s.public_url == "https://example.com/flows"
    with pytest.raises(ValueError, match="frozen"):
        s.lease = 1


def test_an_unknown_setting_gets_the_nearest_name():
    with pytest.raises(TypeError, match=r"'retension'.*'retention'"):
        load_settings(retension="1d")


@pytest.mark.parametrize(
    ("name", "value", "why"),
    [
        ("lease", 10, '"10s"'),
        ("lease", "0s", "longer than 0"),
        ("lease", "forever", "expiry"),
        ("retention", None, '"forever"'),
        ("max_retries", -1, "greater than or equal to 0"),
        ("max_passes", True, "number"),
        ("max_payload_bytes", "4 cats", "4MiB"),
        ("max_payload_bytes", "1,5MiB", "4MiB"),
        ("max_payload_bytes", "1.5.2MiB", "4MiB"),
        ("max_payload_bytes", "1GiB", "less than"),
        ("namespace", "", "empty"),
        ("namespace", "a" * 201, "200"),
        ("public_url", "example.com", "https://"),
    ],
)
def test_bad_values(name, value, why):
    with pytest.raises(ValueError, match=rf"\Abad setting {name}: .*{why}.*\Z"):
        load_settings(**{name: value})


@pytest.mark.parametrize(
    "url",
    [
        "http://:hunter2@host",
        "user:hunter2@host",
        "redis://:hunter2",
        "redis://:hunter2/x@host",
        "redis://:12/hunter2@host",
        "redis://:12?hunter2@host",
        "redis://:12#hunter2@host",
        "redis://:[hunter2]@host",
        "redis://:hunter2@host:70000",
        "unix://:hunter2@tmp/redis.sock",
    ],
)
def test_a_bad_url_names_its_variable_but_not_its_password(url, monkeypatch):
    monkeypatch.setenv("RDURABLE_URL", url)
    with pytest.raises(ValueError, match=r"^bad setting url \(from RDURABLE_URL\)") as caught:
        load_settings()
    assert "hunter2" not in "".join(traceback.format_exception(caught.value))


@pytest.mark.parametrize(
    "url",
    [
        "redis://:{}@host:6379/0",
        "rediss://me:{}@[::1]:6380",
        "redis://{}@host",
        "redis://host?db=1&password={}&ssl_password={}",
        "unix:///run/redis@main.sock?password={}",
        "unix://:{}@/run/redis.sock",
        "redis+sentinel://:{}@a:26379,b:26379/main/0?sentinel_password={}",
        "redis+cluster://me:{}@a:7000,b:7001",
    ],
)
def test_passwords_are_hidden(url):
    settings = load_settings(url=url.replace("{}", "hunter2@x"))
    assert redact(settings.url) == url.replace("{}", "***")
    assert "hunter2" not in f"{settings} {settings!r}"
