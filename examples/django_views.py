"""Django views that start, steer and read the runs of subscription.py through the blocking client.

The site names the workflow and imports none of its code, which only the workers need.
Include `urlpatterns` in your site's, and set RDURABLE_URL.
"""

from contextlib import suppress
from functools import partial

from django.contrib.auth.decorators import login_required
from django.db import transaction
from django.http import HttpRequest, HttpResponse, JsonResponse
from django.urls import path
from django.views.decorators.http import require_GET, require_POST

import rdurable

# One for the whole site. It connects when first used, and is safe across threads and forks.
engine = rdurable.Engine()


def run_id(request: HttpRequest) -> str:
    return f"subscription-{request.user.pk}"


def start_afresh(run_id: str, account: dict[str, str]) -> None:
    # Only an ended subscription can be deleted. A live one keeps its id, so a second click starts nothing.
    with suppress(rdurable.RunNotFoundError, rdurable.RunStateError):
        engine.sync.delete(run_id)
    # The new run has idempotency keys of its own, so the bank does not take its charges for repeats.
    engine.sync.start("subscription", account, run_id=run_id)


@require_POST
@login_required
def subscribe(request: HttpRequest) -> HttpResponse:
    account = {"customer": str(request.user.pk), "plan": "basic"}
    # After the commit, so that no step looks for rows that are not there yet.
    transaction.on_commit(partial(start_afresh, run_id(request), account))
    return HttpResponse(status=202)


@require_POST
@login_required
def change_plan(request: HttpRequest) -> HttpResponse:
    try:
        engine.sync.update(run_id(request), "plan", request.POST.get("plan"))
    except rdurable.UpdateRejectedError as error:
        return JsonResponse({"error": error.reason}, status=400)
    except (rdurable.RunNotFoundError, rdurable.RunClosedError):
        return JsonResponse({"error": "you have no subscription"}, status=404)
    return HttpResponse(status=204)


@require_GET
@login_required
def show(request: HttpRequest) -> HttpResponse:
    try:
        return JsonResponse({"account": engine.sync.get_event(run_id(request), "account")})
    except rdurable.RunNotFoundError:
        return JsonResponse({"error": "you have no subscription"}, status=404)


urlpatterns = [
    path("subscription/", show),
    path("subscription/start/", subscribe),
    path("subscription/plan/", change_plan),
]
