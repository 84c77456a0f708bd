"""Puts what went wrong with Redis into words that name the cause and the fix."""

import redis

from ..model import errors
from ..model.settings import Settings, redact
from .script import name_files

FAULTS = (redis.RedisError, OSError)  # TimeoutError is an OSError


class ReplicasBehindError(redis.RedisError):
    """Too few replicas have confirmed a write."""


class WritesRefusedError(errors.StoreUnavailableError):
    """Redis is up and can be read."""


class UnlearnedPartitionsError(errors.StoreFormatError):
    """The sender took the namespace for one partition, and nothing was done. `homes.py` learns from it."""

    @property
    def stored(self) -> int:
        return int(self.args[0])


def is_denied(problem: BaseException | None) -> bool:
    return isinstance(problem, redis.AuthenticationError | redis.exceptions.NoPermissionError)


def refuses_writes(problem: BaseException | None) -> bool:
    """Whether the primary is up, and turns away only what could write."""
    return isinstance(problem, redis.ResponseError) and str(problem).startswith(("NOREPLICAS", "MISCONF"))


def explain(problem: BaseException | None) -> str:
    """The cause, and then what to do about it."""
    cause = str(problem or "").rstrip(".") or "no answer in time"
    if is_denied(problem):
        return f"{cause}. Check the login and its ACL rules."
    if isinstance(problem, ReplicasBehindError):
        return f"{cause}. Bring the replicas back, or lower that setting."
    if cause.startswith("NOREPLICAS"):
        return (
            "it refuses writes, as fewer replicas are in touch than min-replicas-to-write asks for. "
            "Bring the replicas back, or lower that setting."
        )
    if cause.startswith("MISCONF"):
        return (
            "it refuses writes, as it cannot save to its disk (MISCONF). "
            "Its log says why; look for a full disk or a folder that it may not write to."
        )
    if isinstance(problem, redis.exceptions.OutOfMemoryError):
        return "Redis is full, and refuses even new subscriptions. Raise maxmemory, or delete ended runs."
    if isinstance(problem, redis.ReadOnlyError):
        return "it is a replica. Point the URL at the primary, or use redis+sentinel://."
    if isinstance(problem, redis.BusyLoadingError):
        return "it is still loading its data. Wait for that to end."
    if isinstance(problem, redis.exceptions.ClusterDownError):
        return f"{cause}. Check that every slot of the Cluster has a live primary."
    if cause.startswith("BUSY"):
        return "a script has kept it busy for seconds (BUSY). Look in its SLOWLOG."
    return f"{cause}. Check that it is running and the URL is right."


def unavailable(settings: Settings, problem: BaseException | None) -> errors.StoreUnavailableError:
    if _is_unexpected_cluster(problem, settings):
        reason = "it is a node of a Redis Cluster. Start the URL with redis+cluster:// or rediss+cluster://."
    else:
        reason = explain(problem)
    kind = WritesRefusedError if refuses_writes(problem) else errors.StoreUnavailableError
    return kind(f"cannot use Redis at {redact(settings.url)}: {reason}")


def is_hopeless(problem: BaseException, settings: Settings) -> bool:
    """Whether it takes a change of settings to mend, so that a caller need not wait."""
    return is_denied(problem) or _is_unexpected_cluster(problem, settings)


def _is_unexpected_cluster(problem: BaseException | None, settings: Settings) -> bool:
    scheme = settings.url.partition("://")[0].lower()
    return isinstance(problem, redis.exceptions.MovedError) and "+cluster" not in scheme


def raise_if_final(problem: BaseException, settings: Settings) -> None:
    """Raise for an error after which the batch must not be sent again."""
    text = str(problem)
    if text.startswith("RDFORMAT"):
        _, found, known = text.split()[:3]
        raise errors.StoreFormatError(
            f"namespace {settings.namespace!r} holds format {found}, and this release reads up to {known}. "
            "Upgrade rdurable. Nothing was changed."
        ) from None
    if text.startswith("RDPARTITIONS"):
        stored = int(text.split()[1])
        if settings.partitions is None:
            raise UnlearnedPartitionsError(stored) from None
        raise errors.StoreFormatError(
            f"namespace {settings.namespace!r} was created with partitions={stored}, "
            f"not {settings.partitions}, and the number cannot change. "
            "Leave the setting out, or use a new namespace. Nothing was changed."
        ) from None
    if text.startswith("RDCLOGGED"):
        raise errors.StoreFullError(
            f"partition {text.split()[1]} has too many messages that have yet to reach other partitions, and "
            "takes no new work. Runs in flight go on. Check that a worker is running and that every "
            "Redis node is up, then send this again."
        ) from None
    if isinstance(problem, redis.ResponseError) and "user_script" in text:
        # It failed partway, so running it again could apply a write twice.
        raise errors.RDurableError(f"Redis could not run rdurable's script: {name_files(text)}") from None
