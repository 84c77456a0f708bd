"""Blocking code gets plain `def` tests, in which the kit's worker runs in the background."""

import json
from types import SimpleNamespace

import django
import django_views
import pytest
from django.conf import settings
from django.db import transaction
from django.test import RequestFactory
from subscription import charge, subscription

import rdurable

if not settings.configured:
    database = {"ENGINE": "django.db.backends.sqlite3", "NAME": ":memory:"}
    settings.configure(DATABASES={"default": database}, LOGGING_CONFIG=None)
    django.setup()


@pytest.fixture
def visit(durable, monkeypatch):
    monkeypatch.setattr(django_views, "engine", durable)
    durable.sync.register(subscription)

    def visit(view, form=None):
        request = RequestFactory().get("/") if form is None else RequestFactory().post("/", form)
        request.user = SimpleNamespace(pk=7, is_authenticated=True)
        response = view(request)
        durable.sync.settle()
        return response.status_code, json.loads(response.content or "null")

    return visit


def test_a_double_click_charges_once(durable, visit):
    bank = durable.mock_step(charge, returns=True)
    assert visit(django_views.subscribe, {}) == visit(django_views.subscribe, {}) == (202, None)
    bank.assert_called_once_with("7", 900)


def test_a_customer_who_comes_back_is_charged_under_a_new_key(durable, visit):
    keys = []

    def bank(customer, cents):
        keys.append(rdurable.current_step().idempotency_key)
        return True

    durable.mock_step(charge, side_effect=bank)
    visit(django_views.subscribe, {})
    visit(django_views.change_plan, {"plan": "cancelled"})
    durable.sync.advance("31d")
    visit(django_views.subscribe, {})
    assert len(keys) == len(set(keys)) == 2


def test_nothing_starts_if_the_transaction_rolls_back(visit):
    with transaction.atomic():
        visit(django_views.subscribe, {})
        transaction.set_rollback(True)
    assert visit(django_views.show)[0] == 404


def test_a_plan_is_checked_changed_and_cancelled(durable, visit):
    visit(django_views.subscribe, {})
    assert visit(django_views.change_plan, {"plan": "gold"}) == (400, {"error": "there is no plan 'gold'"})
    assert visit(django_views.change_plan, {"plan": "cancelled"}) == (204, None)
    assert visit(django_views.show)[1]["account"]["plan"] == "cancelled"
    durable.sync.advance("31d")
    assert visit(django_views.change_plan, {"plan": "pro"})[0] == 404
