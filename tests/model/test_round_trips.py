"""A typed value comes back as itself, or a warning says where it does not."""

import json
import sys
from dataclasses import dataclass, field
from datetime import datetime, timedelta, tzinfo
from enum import Enum
from typing import Annotated, Any, Generic, NamedTuple, TypeVar
from uuid import UUID, uuid4
from zoneinfo import ZoneInfo

import pytest
from pydantic import (
    AfterValidator,
    AliasPath,
    AwareDatetime,
    BaseModel,
    BeforeValidator,
    Field,
    PlainSerializer,
    RootModel,
    SecretStr,
    field_validator,
    model_validator,
)
from typing_extensions import TypedDict

from rdurable.model.codec import decode, decode_stable, encode, encode_result, losses, padding
from rdurable.model.errors import PayloadError

WHAT = 'the result of step "pay#1"'
PARIS = datetime(2030, 3, 30, 9, tzinfo=ZoneInfo("Europe/Paris"))
T = TypeVar("T")


@pytest.fixture(autouse=True)
def warnings(caplog):
    losses._warned.clear()
    return lambda: [record.getMessage() for record in caplog.records]


def dump(value, type=Any, max_bytes=100_000):
    return encode_result(value, WHAT, max_bytes, type)


def stable(text, type, max_bytes=100_000):
    return decode_stable(text, type, WHAT, max_bytes)


class Approved(BaseModel):
    reason: str


class Declined(BaseModel):
    reason: str


class Stolen(Declined):
    police_ref: int = Field(alias="policeRef")


Outcome = Approved | Declined
NO = Declined(reason="no")
STOLEN = Stolen(reason="stolen", policeRef=7)


@dataclass
class Left:
    n: int


@dataclass
class Right:
    n: int


@dataclass
class FarRight(Right):
    miles: int


@dataclass
class Crate(Generic[T]):
    items: list[T]


class Page(BaseModel, Generic[T]):
    items: list[T]


class Red(Enum):
    ON = 1


class Green(Enum):
    ON = 1


class Closed(BaseModel, extra="forbid"):
    a: int


class Opened(Closed):
    b: int


class Case(BaseModel, strict=True):
    outcome: Outcome = Field(alias="Outcome")
    at: datetime = datetime(2030, 1, 1)
    declined: bool = False

    @model_validator(mode="after")
    def _sees_the_real_class(self):
        assert self.declined == isinstance(self.outcome, Declined)
        return self


class Row(TypedDict):
    outcome: Outcome


class Pair(NamedTuple):
    n: int
    outcome: Outcome


class Edit(BaseModel, frozen=True):
    nickname: str | None = None
    phone: str | None = None


EDIT = Edit(nickname="Kat")


@pytest.mark.parametrize("sender_knows", [True, False])
@pytest.mark.parametrize(
    ("value", "annotation"),
    [
        (NO, Outcome),
        ([NO, Approved(reason="yes"), None], list[Outcome | None]),
        ([NO], list[Approved] | list[Declined]),
        ({1: (2, NO)}, dict[int, tuple[int, Outcome]]),
        ({"outcome": NO}, Row),
        (Pair(1, NO), Pair),
        (Right(1), Left | Right),
        (Green.ON, Red | Green),
        (RootModel[Outcome](NO), RootModel[Outcome]),
        (RootModel[list[Outcome]]([STOLEN]), RootModel[list[Outcome]]),
        (Page[Outcome](items=[NO, STOLEN]), Page[Outcome]),
        (Case(Outcome=STOLEN, declined=True), Case),
        (STOLEN, Declined),
        (STOLEN, Outcome),
        (FarRight(1, 2), Right),
        (Opened(a=1, b=2), Closed),
        ([Opened(a=1, b=2)], list[Closed]),
        (PARIS, datetime),
        ({"at": [PARIS]}, dict[str, list[AwareDatetime]]),
        (PARIS.replace(month=10, day=27, hour=2, minute=30, fold=1), datetime),
        (PARIS.replace(day=31, hour=2, minute=30), datetime | None),
    ],
    ids=lambda each: type(each).__name__,
)
def test_a_value_comes_back_as_itself(value, annotation, sender_knows, warnings):
    text = dump(value, annotation if sender_knows else Any)
    assert repr(decode(text, annotation)) == repr(value)
    assert json.loads(text) == decode(text)
    assert not warnings()


@pytest.mark.parametrize(
    ("value", "annotation"),
    [(UUID(int=1), str | UUID), ({1}, list[int] | set[int]), (Crate([NO]), Crate[Outcome])],
)
def test_what_needs_the_writer_to_know_the_type(value, annotation):
    assert repr(decode(dump(value, annotation), annotation)) == repr(value)


@pytest.mark.parametrize("sender", [Any, tuple[Edit, set[Edit], RootModel[Edit], dict[str, Edit]]])
def test_unset_fields_stay_unset(sender):
    text = dump((EDIT, {EDIT}, RootModel[Edit](EDIT), {"a": Edit(phone=None)}), sender)
    alone, (member,), root, by_key = decode(text, tuple[Edit, set[Edit], RootModel[Edit], dict[str, Edit]])
    assert [each.model_dump(exclude_unset=True) for each in (alone, member, root)] == [
        {"nickname": "Kat"}
    ] * 3
    assert by_key["a"].model_fields_set == {"phone"}


def test_other_readers_get_plain_json():
    text = dump([STOLEN, PARIS, EDIT])
    plain = [
        {"reason": "stolen", "policeRef": 7},
        "2030-03-30T09:00:00+01:00",
        {"nickname": "Kat", "phone": None},
    ]
    assert json.loads(text) == decode(text, list[Any]) == decode(text, list[dict[str, Any] | str]) == plain
    assert dump(NO, Declined) == '{"reason":"no"}'


@pytest.mark.parametrize("sender", [Any, Page[Closed]])
def test_a_reader_that_ignores_notes_gets_no_field_that_it_forbids(sender):
    page = Page[Closed](items=[Opened(a=1, b=2)])
    text = dump(page, sender)
    assert Page[Closed].model_validate_json(text).items == [Closed(a=1)]
    assert decode(text, Page[Closed]) == page


def test_stored_notes_do_not_change():
    assert decode('{"reason":"no"}' + STORED_NOTE, Outcome) == NO


STORED_NOTE = (
    "\r\t\r\t\n\n\n\r\t\t\t\n\t \n\n\r \r\n\t \n\t \n\r  \n\r\n\t\t\t\n\n\r \n\n \n\n\t\t\t\n\t "
    "\n\n \n\r  \n\n \n\r  \t\r \n\t \n\t\t \r\t\r \r\n\r \n\t\r \r \t \n\r\t \r\t\t\t \t"
    "\n \n\n\n\n\r\t  \t\t    "
)


def test_a_stored_name_only_chooses_among_the_readers_classes(warnings):
    def read(*names):
        return decode('{"reason":"no"}' + padding.pack({"class": names}), Declined)

    assert read("this:Zen") == read(f"{__name__}:Approved") == NO
    assert "this" not in sys.modules and not warnings()
    assert read("elsewhere:Lost", "moved:Declined") == NO
    assert "elsewhere:Lost is not imported" in warnings()[0]


def test_a_value_that_no_longer_fits_its_class_does_not_become_another():
    with pytest.raises(PayloadError, match="policeRef"):
        decode('{"reason":"no"}' + padding.pack({"class": [f"{__name__}:Stolen"]}), Outcome)


def test_payloads_joined_into_a_batch_keep_their_notes():
    sent = [NO, Approved(reason='",]\r\t\r\t'), STOLEN]
    text = f"[{dump(sent[0])},{encode(sent[1], '', 100)},{dump(sent[2])}]"
    assert decode(text, list[Outcome]) == sent


def test_notes_on_many_like_items_are_small():
    text = dump([EDIT] * 10_000, list[Edit], 1_000_000)
    assert len(text) < 1.01 * len(text.rstrip())
    text = dump({uuid4(): EDIT for _ in range(1000)}, dict[UUID, Edit])
    assert len(text) < 1.01 * len(text.rstrip())


class Ticket(BaseModel):
    title: str
    ref: UUID = Field(default_factory=uuid4, alias="Ref")
    slug: str = ""

    @model_validator(mode="after")
    def _derive(self):
        self.slug = self.slug or self.ref.hex
        return self


@dataclass
class Stub:
    ref: UUID = field(default_factory=uuid4)


class Form(TypedDict):
    ref: Annotated[UUID, Field(default_factory=uuid4)]


class Queue(BaseModel):
    doubled: Annotated[int, AfterValidator(lambda n: 2 * n)] = 0
    first: Ticket = Field(default_factory=lambda: Ticket(title="first"))
    at: datetime = Field(default_factory=lambda: datetime.now(PARIS.tzinfo))


class Deep(BaseModel):
    ref: UUID = Field(default_factory=uuid4, validation_alias=AliasPath("ids", 0))


@pytest.mark.parametrize(
    ("sent", "annotation"),
    [
        ({"title": "x"}, Ticket),
        ({"a": [{"title": "x"}, None]}, dict[str, list[Ticket | None]]),
        ([{"title": "x"}], RootModel[list[Ticket]]),
        ({}, Stub),
        ({}, Form),
        ({"doubled": 1}, Queue),
        ({}, Deep),
        ("x", Annotated[Ticket, BeforeValidator(lambda v: {"title": v} if isinstance(v, str) else v)]),
        (
            [{"title": "x"}, {"title": "y"}],
            Annotated[list[Ticket], AfterValidator(lambda v: sorted(v, key=lambda t: t.title, reverse=True))],
        ),
    ],
)
def test_what_a_default_factory_made_is_kept(sent, annotation, warnings):
    first, text = stable(dump(sent), annotation)
    again, same = stable(text, annotation)
    assert repr(first) == repr(again) and same is text
    written = dump(sent, annotation)
    assert repr(decode(written, annotation)) == repr(decode(written, annotation))
    assert not warnings()


def test_keeping_a_default_changes_nothing_else():
    queue, text = stable('{"doubled":1,"for_later":true}', Queue)
    assert (queue.doubled, queue.model_fields_set, queue.at.tzinfo) == (2, {"doubled"}, PARIS.tzinfo)
    assert json.loads(text)["for_later"] is True


class Price(BaseModel):
    cents: int

    @field_validator("cents")
    @classmethod
    def _add_fee(cls, cents):
        return cents + 30


class Traced(BaseModel):
    trace: UUID = Field(default_factory=uuid4, exclude=True)


class Loose(BaseModel):
    item: Any


class Private(Declined):
    pin: SecretStr


class OwnZone(tzinfo):
    def utcoffset(self, _):
        return timedelta(hours=1)

    def dst(self, _):
        return None


@pytest.mark.parametrize(
    ("value", "annotation", "names"),
    [
        (Price(cents=1), Price, "field cents of Price"),
        ([Price(cents=1)], list[Price], "field 0.cents of list["),
        (Traced(), Traced, "field trace of Traced"),
        ({}, Traced, "field trace of Traced"),
        (Loose(item=(1, 2)), Loose, "field item of Loose"),
        (1, Annotated[int, AfterValidator(lambda n: n + 1)], "Annotated[int"),
        (datetime(2030, 1, 1, tzinfo=OwnZone()), datetime, "datetime"),
        ({PARIS: 1}, dict[datetime, int], "field 2030-03-30"),
    ],
)
def test_one_warning_says_what_cannot_come_back_equal(value, annotation, names, warnings):
    for number in (1, 2):
        what = f'the result of step "pay#{number}"'
        decode_stable(encode_result(value, what, 1000, annotation), annotation, what, 1000)
    (warning,) = warnings()
    assert warning.startswith(f"{WHAT}: {names}") and "does not come back equal" in warning


def test_what_was_stored_without_notes_is_not_refused_for_them(warnings):
    assert dump(Private(reason="no", pin="1234"), Declined) == '{"reason":"no"}'
    assert dump(NO, Outcome, max_bytes=15) == '{"reason":"no"}'
    assert stable('{"title":"x"}', Ticket, max_bytes=15)[1] == '{"title":"x"}'
    for expected in ("SecretStr", "max_payload_bytes", "field ref of Ticket"):
        assert any(expected in warning for warning in warnings())


class Login(BaseModel):
    password: SecretStr | None = None
    note: str = Field("", exclude=True)
    shown: Annotated[SecretStr, PlainSerializer(SecretStr.get_secret_value, when_used="json")]


@pytest.mark.parametrize("sender", [Any, list[Login]])
@pytest.mark.parametrize("name", ["password", "note"])
def test_a_dict_that_stores_a_hidden_field_is_warned_of(name, sender, warnings):
    stable(dump([{"shown": "on purpose", name: "hunter2"}], sender), list[Login])
    (warning,) = warnings()
    assert f"field 0.{name} of" in warning and "in clear" in warning and "hunter2" not in warning
