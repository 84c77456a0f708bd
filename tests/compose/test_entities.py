import asyncio
from datetime import date

import pytest
from pydantic import BaseModel, Field

import rdurable
from tests.compose.kit import Gate, failure, stored, suspended
from tests.support import eventually, reaches


class Deposit(BaseModel):
    cents: int
    day: date


@rdurable.entity
class Account(BaseModel):
    cents: int = Field(0, ge=0)
    last: Deposit | None = None

    def add(self, cents: int) -> int:
        self.cents += cents
        return self.cents

    async def deposit(self, deposit: Deposit) -> Deposit:
        await asyncio.sleep(0)
        self.cents, self.last = self.cents + deposit.cents, deposit
        return deposit

    def withdraw(self, cents: int) -> None:
        self.cents -= cents
        if self.cents < 0:
            raise ValueError("insufficient funds")

    def _secret(self):
        return "private"


@rdurable.entity
class Log(BaseModel):
    items: list = []

    def append(self, item):
        self.items.append(item)
        return item


async def test_operations_change_typed_state_per_key_and_need_no_code_to_call(connect, serve):
    engine = await serve(Account, Log)
    account, deposit = engine.entity(Account, "a"), Deposit(cents=5, day=date(2030, 1, 2))
    assert await account.state() == Account()
    assert (await engine.list_runs()).runs == []
    assert await account.call(Account.deposit, deposit) == deposit
    await account.send("add", 2)
    by_name = connect().entity("Account", "a")
    assert await by_name.call("add", 3) == 10
    assert await account.state() == Account(cents=10, last=deposit)
    assert await by_name.state() == {"cents": 10, "last": {"cents": 5, "day": "2030-01-02"}}
    assert await engine.entity(Account, "b").call("add", 1) == 1
    for value in (None, False, [], {}, [1, 2], 2**63 + 1):
        assert await engine.entity(Log, "a").call("append", value) == value


async def test_an_operation_that_raises_changes_nothing_and_fails_only_its_caller(serve):
    engine = await serve(Account)
    account = engine.entity("Account", "a")
    await account.call("add", 10)
    for operation, error_type in [
        (("withdraw", 11), "ValueError"),
        (("add", "many"), "PayloadError"),
        (("add",), "TypeError"),
        (("add", -11), "PayloadError"),
        (("typo",), "EntityError"),
        (("_secret",), "EntityError"),
        (("model_dump",), "EntityError"),
    ]:
        with pytest.raises(rdurable.EntityError) as caught:
            await account.call(*operation)
        assert caught.value.error_type == error_type
    await account.send("withdraw", 11)
    assert await account.call("add", 1) == 11
    (line,) = await engine.handle("entity:Account:a").logs()
    assert "insufficient funds" in line.message
    with pytest.raises(rdurable.EntityError, match="no operation 'typo'"):
        await engine.entity(Account, "a").send("typo")


async def test_operations_from_clients_and_workflows_apply_once_and_in_each_senders_order(serve):
    @rdurable.workflow
    async def sender(ctx, who):
        log = ctx.entity(Log, "shared")
        for number in range(0, 30, 2):
            await log.send(Log.append, [who, number])
            assert await log.call(Log.append, [who, number + 1]) == [who, number + 1]

    async def client(who):
        for number in range(0, 30, 2):
            await log.send("append", [who, number])
            assert await log.call("append", [who, number + 1]) == [who, number + 1]

    await serve(Log, sender)
    engine = await serve(Log, sender)
    log = engine.entity(Log, "shared")
    await asyncio.gather(client(0), client(1), engine.run(sender, 2), engine.run(sender, 3))
    items = (await log.state()).items
    assert [[number for who, number in items if who == each] for each in range(4)] == [list(range(30))] * 4


async def test_a_workflow_sees_the_same_replies_errors_and_state_on_replay(serve):
    @rdurable.workflow
    async def flow(ctx):
        account = ctx.entity(Account, "a")
        seen = [
            (await account.state()).cents,
            await account.call(Account.add, 5),
            (await account.state()).cents,
        ]
        with pytest.raises(rdurable.EntityError, match="insufficient funds"):
            await account.call(Account.withdraw, 6)
        await ctx.wait_for_signal("go")
        return seen

    engine = await serve(flow, Account)
    run = await suspended(engine, flow, summary="signal go")
    assert await engine.entity(Account, "a").call("add", 100) == 105
    await engine.signal("go")
    assert await run.result() == [0, 5, 5]
    assert (await engine.entity(Account, "a").state()).cents == 105


async def test_one_operation_runs_at_a_time_and_an_interrupted_one_counts_once(connect, serve):
    gate = Gate()

    @rdurable.entity
    class Slow(BaseModel):
        done: list[int] = []

        async def work(self, number: int) -> list[int]:
            self.done.append(number)
            await gate.hold(number)
            return self.done

    engine = connect(Slow)
    slow = engine.entity(Slow, "a")
    async with engine.worker(drain_timeout=0):
        with pytest.raises(TimeoutError):
            await slow.call("work", 1, timeout="20ms")
        second = asyncio.create_task(slow.call("work", 2))
        await gate.reached()
        await engine.entity(Slow, "b").send("work", 9)
        await gate.reached(2)
        assert (gate.entered, await slow.state()) == ([1, 9], Slow())
    gate.open()
    await serve(Slow)
    assert await second == [1, 2]


@pytest.mark.parametrize("keep_warm", ["60s"])
async def test_storage_does_not_grow_with_operations(serve):
    engine = await serve(Account)
    account, sizes = engine.entity(Account, "a"), []
    for count in (120, 300):
        await asyncio.gather(*(account.call("add", 1) for _ in range(count)))
        await reaches(engine.handle("entity:Account:a"), "suspended", "waiting for an operation")
        # A caller has its reply removed without waiting for that.
        await eventually(lambda: not any(key.startswith("signals:a|") for key in stored(engine)))
        sizes.append(sorted(stored(engine).values()))
    assert sizes[0] == sizes[1]
    assert (await account.state()).cents == 420


async def test_a_call_that_its_workflow_gave_up_on_still_applies_once(serve):
    @rdurable.workflow
    async def flow(ctx):
        return await ctx.entity(Account, "a").call("add", 5)

    engine = await serve(flow)
    run = await suspended(engine, flow)
    await engine.cancel(run.id)
    await reaches(run, "cancelled")
    await engine.retry(run.id)
    await reaches(run, "suspended")
    await serve(Account)
    assert await run.result() == 5
    assert await engine.entity(Account, "a").call("add", 0) == 5


async def test_a_retry_gets_the_reply_that_came_while_the_caller_was_cancelled(serve):
    @rdurable.workflow
    async def flow(ctx):
        return await ctx.entity(Account, "a").call("add", 5)

    engine = await serve(flow)
    run = await suspended(engine, flow)
    await engine.cancel(run.id)
    await reaches(run, "cancelled")
    await serve(Account)
    assert await engine.entity(Account, "a").call("add", 1) == 6
    await engine.retry(run.id)
    assert await run.result("20s") == 5


async def test_a_retry_sends_a_failed_operation_again(serve):
    @rdurable.workflow
    async def flow(ctx):
        await ctx.entity(Account, "a").call("withdraw", 5)

    engine = await serve(flow, Account)
    run = await engine.start(flow)
    assert (await failure(run)).error_type == "EntityError"
    await engine.entity(Account, "a").call("add", 7)
    await engine.retry(run.id)
    await run.result()
    assert (await engine.entity(Account, "a").state()).cents == 2


async def test_a_retry_sends_an_operation_that_was_rolled_back_again(serve):
    bugs = ["bug"]

    async def refund():
        await engine.entity(Account, "a").call("add", 5)

    @rdurable.workflow
    async def flow(ctx):
        await ctx.entity(Account, "a").call("withdraw", 5)
        ctx.on_rollback(refund)
        if bugs:
            raise ValueError

    engine = await serve(flow, Account)
    await engine.entity(Account, "a").call("add", 7)
    run = await engine.start(flow)
    await failure(run)
    bugs.clear()
    await engine.retry(run.id)
    await run.result()
    assert (await engine.entity(Account, "a").state()).cents == 2


async def test_an_entity_is_removed_by_cancelling_and_deleting_its_run(serve):
    engine = await serve(Account)
    account, run = engine.entity(Account, "a"), engine.handle("entity:Account:a")
    await account.call("add", 5)
    await engine.cancel(run.id)
    await reaches(run, "cancelled")
    with pytest.raises(rdurable.RunClosedError):
        await account.call("add", 1)
    await engine.delete(run.id)
    assert await account.call("add", 1) == 1


async def test_a_deploy_may_add_a_field_and_change_an_operation(connect, serve):
    engine = connect(Account)
    async with engine.worker():
        await engine.entity(Account, "a").call("add", 5)

    class Next(BaseModel):
        cents: int = 0
        currency: str = "EUR"

        def add(self, cents: int) -> str:
            return f"{self.cents + cents} {self.currency}"

    Next.__name__ = "Account"
    await serve(rdurable.entity(Next))
    assert await engine.entity("Account", "a").call("add", 1) == "6 EUR"
    assert await engine.entity("Account", "a").state() == {"cents": 5, "currency": "EUR"}


def test_a_class_that_cannot_be_an_entity_is_refused():
    with pytest.raises(TypeError, match="BaseModel"):
        rdurable.entity(dict)
    with pytest.raises(TypeError, match="give one to cents, day"):
        rdurable.entity(Deposit)
    with pytest.raises(TypeError, match="neither a workflow nor an entity"):
        rdurable.Engine(workflows=[Deposit])
