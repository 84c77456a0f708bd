"""Refuses an option that is given twice with different values. FastAPI would keep one and drop the other."""

import json
from collections.abc import Iterable
from typing import Any, get_args, get_origin

from fastapi import HTTPException, Request
from fastapi.params import Form
from pydantic import BaseModel


class _Object(list[tuple[str, Any]]):
    """A JSON object with all its members, even those of one name."""


async def refuse_repeats(request: Request) -> None:
    """A dependency of every route. Payloads are the caller's own data, and are not looked into."""
    declared = request.scope["route"].dependant
    for field in (field for part in (declared, *declared.dependencies) for field in part.query_params):
        if not any(get_origin(each) is list for each in _choices(field.field_info.annotation)):
            _check(field.alias, request.query_params.getlist(field.alias))
    for field in declared.header_params:
        _check(field.alias, request.headers.getlist(field.alias))
    for field in declared.body_params:
        if isinstance(field.field_info, Form):
            _check(field.alias, (await request.form()).getlist(field.alias))
        elif (model := _model(field.field_info.annotation)) and (body := await request.body()):
            _check_object(json.loads(body, object_pairs_hook=_Object), model)


def _check_object(given: Any, model: type[BaseModel]) -> None:
    if not isinstance(given, _Object):
        return  # the route's own validation says what is wrong with it
    for name, field in model.model_fields.items():
        values = [value for key, value in given if key == name]
        _check(name, values)
        if values and (inner := _model(field.annotation)):
            _check_object(values[0], inner)


def _check(name: str, values: list[Any]) -> None:
    if any(value != values[0] for value in values[1:]):
        raise HTTPException(422, f"{name} is given more than once, with different values. It takes only one.")


def _choices(annotation: Any) -> Iterable[Any]:
    """The type itself, and the members of a union."""
    return annotation, *get_args(annotation)


def _model(annotation: Any) -> type[BaseModel] | None:
    models = (each for each in _choices(annotation) if isinstance(each, type) and issubclass(each, BaseModel))
    return next(models, None)
