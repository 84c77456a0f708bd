import functools
import gc
import io
import sys
import weakref
from collections.abc import Awaitable, Coroutine
from typing import TYPE_CHECKING, Annotated, Any
from unittest.mock import AsyncMock, Mock

import pytest
from pydantic import BaseModel

from rdurable.model.codec import parameter_type, return_type

if TYPE_CHECKING:
    from decimal import Decimal


class Order(BaseModel):
    id: str


async def charge(ctx: "Decimal", order: "Order", *cents: int, note: str = "") -> "list[Order]": ...


@functools.wraps(charge)
def decorated(*args, **kwargs): ...


class Service:
    def __call__(self, order: Order) -> int: ...

    @classmethod
    def make(cls, name: str) -> bytes: ...


def returning(annotation):
    def fn(): ...

    fn.__annotations__ = {"return": annotation}
    return fn


@pytest.mark.parametrize(
    ("fn", "result", "parameters"),
    [
        (charge, list[Order], [None, Order, int, int]),
        (decorated, list[Order], [None, Order]),
        (functools.partial(charge, None, note="a"), list[Order], [Order, int]),
        (Service(), int, [Order, None]),
        (Service.make, bytes, [str, None]),
        (functools.lru_cache(Service.make), bytes, [str]),
        (Order, Order, [None]),
        (lambda a: a, None, [None, None]),
        (len, None, [None]),
        (Mock(), None, [None]),
        (AsyncMock(), None, [None]),
    ],
)
def test_callables(fn, result, parameters):
    assert return_type(fn) == result
    assert [parameter_type(fn, i) for i in range(len(parameters))] == parameters


@pytest.mark.parametrize(
    ("annotation", "expected"),
    [
        (None, type(None)),
        ("None", type(None)),
        ("'Order'", Order),
        (list["Order"], list[Order]),
        (Awaitable[Order], Order),
        (Awaitable[None], type(None)),
        (Coroutine[Any, Any, int], int),
        ("Coroutine[Any, Any, Order]", Order),
        (Annotated[int, []], Annotated[int, []]),
        (io.StringIO, None),
        ("Decimal", None),
        ("not a type!", None),
    ],
)
def test_annotations_of_closures_that_share_their_code(annotation, expected):
    assert return_type(returning(annotation)) == expected


def test_a_string_means_what_it_does_in_its_own_module_once_defined():
    for meaning in (int, str):
        module = {}
        exec("from typing import Optional\ndef fn() -> Optional['Later']: ...", module)
        assert return_type(module["fn"]) is None
        module["Later"] = meaning
        assert return_type(module["fn"]) == meaning | None


def test_functions_are_not_kept_alive():
    fn = returning(int)
    assert return_type(functools.partial(fn)) is int
    alive = weakref.ref(fn)
    del fn
    gc.collect(0)
    assert alive() is None


@pytest.mark.skipif(sys.version_info < (3, 14), reason="annotations are evaluated at once before 3.14")
def test_one_undefined_lazy_annotation_spoils_no_other():
    def fn(amount: Decimal) -> Order: ...

    assert (parameter_type(fn, 0), return_type(fn)) == (None, Order)
