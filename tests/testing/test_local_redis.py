import subprocess
import sys
from pathlib import Path

import psutil
import pytest
import redis

from rdurable.model.errors import RDurableError
from rdurable.testing import LocalRedis, local_redis
from tests.servers import until


def call(server, *command):
    with redis.Redis.from_url(server.url, protocol=2, decode_responses=True) as client:
        return client.execute_command(*command)


def has_ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@pytest.fixture(autouse=True)
def nothing_is_left_running():
    before = set(psutil.Process().children())
    yield
    assert set(psutil.Process().children()) <= before


def test_is_private_and_durable():
    wanted = {
        "bind": "127.0.0.1",
        "appendonly": "yes",
        "appendfsync": "always",
        "maxmemory-policy": "noeviction",
    }
    with LocalRedis() as server, LocalRedis() as other:
        assert call(server, "CONFIG GET", *wanted) == wanted
        assert server.url != other.url


def test_temporary_directory_is_removed_also_after_an_error():
    with pytest.raises(ZeroDivisionError), LocalRedis() as server:
        directory = Path(call(server, "CONFIG GET", "dir")["dir"])
        assert directory.is_dir()
        raise ZeroDivisionError
    assert not directory.exists()


def test_data_survives_in_a_given_directory(tmp_path):
    directory = tmp_path / "new" / 'my "données" $HOME'
    with LocalRedis(directory) as server:
        call(server, "SET", "key", "kept")
    with LocalRedis(dir=str(directory)) as server:
        assert call(server, "GET", "key") == "kept"


def test_restarts_on_the_same_port_with_its_data_and_arguments():
    with LocalRedis(_args=["--maxmemory", "50000000"]) as server:
        url = server.url
        call(server, "SET", "key", "kept")
        server._kill()
        with pytest.raises(redis.ConnectionError):
            call(server, "PING")
        server._start()
        assert server.url == url
        assert call(server, "GET", "key") == "kept"
        assert call(server, "INFO")["maxmemory"] == 50_000_000


def test_two_servers_cannot_share_a_directory(tmp_path):
    with LocalRedis(tmp_path) as server:
        with pytest.raises(RDurableError, match="Another Redis is using"), LocalRedis(tmp_path):
            pass
        assert call(server, "PING")


def test_directory_that_is_a_file(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(RDurableError, match="cannot keep its data in"), LocalRedis(tmp_path / "file"):
        pass


def test_port_taken_meanwhile_is_replaced_but_a_fixed_one_is_not(monkeypatch):
    with LocalRedis() as first:
        ports = iter([first._port, local_redis._free_port()])
        monkeypatch.setattr(local_redis, "_free_port", lambda: next(ports))
        with LocalRedis() as second:
            assert second.url != first.url
        with pytest.raises(RDurableError, match="Address already in use"), LocalRedis(_port=first._port):
            pass


def test_url_exists_only_inside_the_block():
    with LocalRedis() as server, pytest.raises(RDurableError, match="running already"), server:
        pass
    with pytest.raises(RDurableError, match="not running"):
        _ = server.url


def test_says_how_to_install_a_server(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(RDurableError, match="apt-get install redis-server"), LocalRedis():
        pass


def test_finds_valkey_and_ignores_a_missing_locale(tmp_path, monkeypatch):
    wrapper = tmp_path / "valkey-server"
    wrapper.write_text(f'#!/bin/sh\nexec "{local_redis._server_binary()}" "$@"\n')
    wrapper.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setenv("LC_ALL", "xx_XX.UTF-8")
    with LocalRedis() as server:
        assert call(server, "PING")


def test_server_ends_when_its_owner_is_killed(tmp_path):
    code = "import sys, rdurable.testing as t\nwith t.LocalRedis(sys.argv[1]): print(flush=True); input()"
    command = [sys.executable, "-c", code, tmp_path]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as owner:
        owner.stdout.readline()
        children = psutil.Process(owner.pid).children()
        owner.kill()
    assert children
    until(lambda: all(map(has_ended, children)), timeout=10)


def test_the_pytest_plugin_does_not_load_it():
    code = "import sys, rdurable.testing.plugin; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert "rdurable.testing" in modules
    assert "rdurable.testing.local_redis" not in modules
