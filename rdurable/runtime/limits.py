"""The limits that a step needs, checked and put in the order in which Redis queues for them."""

from collections.abc import Sequence

from ..model.options import Limit

MOST_LIMITS = 8


def step_limits(given: Limit | Sequence[Limit] | None, limit_key: str) -> tuple[Limit, ...]:
    """Those without a key come first: lua/lib/limit_stacks.lua wants the most widely shared there."""
    if given is None:
        if limit_key:
            raise TypeError('limit_key needs a limit, like limit=Limit("api", concurrency=5).')
        return ()
    if isinstance(given, Limit):
        return (given.key(limit_key) if limit_key else given,)
    if not isinstance(given, list | tuple) or not all(isinstance(each, Limit) for each in given):
        raise TypeError('limit must be a Limit, like Limit("api", concurrency=5), or a list of them.')
    if limit_key:
        raise TypeError(
            "limit_key does not say which limit of a list it is for. "
            'Put the key on that limit: limit=[api, per_tenant.key("acme")].'
        )
    if len(given) > MOST_LIMITS:
        raise ValueError(f"a step can have {MOST_LIMITS} limits at most, and this one has {len(given):,}.")
    distinct: dict[str, Limit] = {}
    for limit in given:
        if distinct.setdefault(stored_key(limit), limit).spec != limit.spec:
            raise ValueError(
                f'the list has limit "{limit.name}" twice, with different numbers. Give each its own name.'
            )
    return tuple(sorted(distinct.values(), key=lambda limit: limit.for_key is not None))


def stored_key(limit: Limit) -> str:
    """What Redis knows the limit by. It is stored, so the rule must never change."""
    return f"{len(limit.name)}|{limit.name}{limit.for_key or ''}"


def name_and_key(stored: str) -> tuple[str, str | None]:
    length, _, rest = stored.partition("|")
    return rest[: int(length)], rest[int(length) :] or None
