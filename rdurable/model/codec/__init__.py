"""Values to JSON text and back, through pydantic."""

import builtins
import json
import math
from contextlib import suppress
from hashlib import blake2b
from types import NoneType
from typing import Any

from pydantic_core import ValidationError, from_json, to_json

from .. import minted
from ..bounds import MAX_NESTING
from ..errors import LimitExceededError, PayloadError, SerializationError, describe
from . import choices, defaults, losses, notes, padding
from .annotations import Shape, problems_of, shape_of, type_name
from .annotations import named_parameter_type as named_parameter_type
from .annotations import parameter_type as parameter_type
from .annotations import return_type as return_type
from .annotations import signature_of as signature_of
from .checks import INT_BOUND, SECRET_MASK, Survey, TooDeepError, TooLargeError, UnfitError
from .places import UNKNOWN, place_of

# As the type of `decode`, gives the stored text itself, for a caller that reads it in parts.
TEXT: Any = object()


def encode(value: Any, what: str, max_bytes: int, type: Any = None, *, must_fit: bool = False) -> str:
    """Give `value` as compact JSON that `decode` can read. `what` names the value in errors.

    `type` is what it will be read as: None for plain JSON, or Any if only the reader knows.
    With `must_fit`, a value that cannot be read as `type` raises PayloadError.
    """
    kind = builtins.type(value)
    try:
        if (type is None or type is kind or type is Any) and (
            (kind is str and len(value) <= max_bytes)
            or value is None
            or kind is bool
            or (kind is int and abs(value) < INT_BOUND)
            or (kind is float and math.isfinite(value))
        ):
            if len(data := to_json(value)) > max_bytes:
                raise TooLargeError
            return data.decode()
        if isinstance(value, (str, bytes)) and len(value) > max_bytes:
            raise TooLargeError
        survey = Survey(max_bytes)
        survey.visit(value)
        shape = None if type is None or type is Any else shape_of(type)
        data = _dump(value, survey, max_bytes, shape)
        if len(data) > max_bytes:
            raise TooLargeError
    except TooLargeError:
        raise LimitExceededError(
            f"{what} is over {max_bytes:,} bytes as JSON (the max_payload_bytes setting). "
            "Store it elsewhere and pass a reference."
        ) from None
    except TooDeepError:
        raise LimitExceededError(f"{what} is nested over {MAX_NESTING} levels deep. Flatten it.") from None
    except UnfitError as exc:
        raise SerializationError(f"{what} cannot be stored: {exc}") from None
    except Exception as exc:  # a custom serializer may raise anything
        raise SerializationError(
            f"{what} cannot be stored as JSON: {describe(exc)['message']}. "
            "Use plain data or a pydantic model, valid Unicode for text, and base64 for binary data."
        ) from exc
    text = data.decode()
    if type is None:
        return text
    if shape is None:
        return _noted(value, text, survey, what, max_bytes, type) if survey.notable else text
    if survey.classes or survey.notable or not shape.is_simple:
        return _checked(value, text, survey, what, max_bytes, type, must_fit)
    if must_fit:
        decode(text, type)
    return text


def encode_result(value: Any, what: str, max_bytes: int, type: Any) -> str:
    """As `encode`, but also refuse a value that could not be read back as `type`."""
    try:
        return encode(value, what, max_bytes, type, must_fit=type is not builtins.type(value))
    except PayloadError as misfit:
        raise SerializationError(f"{what} does not match its annotation: {misfit}") from None


def decode(text: str, type: Any = None, what: str = "a value") -> Any:
    """Read JSON text as `type`, or as plain JSON if that is None or Any. `what` names it in warnings."""
    try:
        if type is None or type is Any:
            return from_json(text, allow_inf_nan=False)
        if type is TEXT:
            return text
        if padding.SIGN in text:
            return notes.read(text, type, what)
        return shape_of(type).adapter.validator.validate_json(text, by_alias=True, by_name=True)
    except ValidationError as exc:
        raise PayloadError(f"value does not fit {type_name(type)}: {problems_of(exc)}") from None
    except Exception as exc:  # pydantic wraps only a validator's ValueError and AssertionError
        target = "JSON" if type is None or type is Any else type_name(type)
        raise PayloadError(f"value cannot be read as {target}: {describe(exc)['message']}") from exc


def decode_stable(text: str, type: Any, what: str, max_bytes: int) -> tuple[Any, str]:
    """As `decode`, and also give the text to keep, so that every later read gives the same value.

    That is `text` itself, unless a `default_factory` made part of the value.
    """
    if type is NoneType and text == "null":
        return None, text
    value = decode(text, type, what)
    if type is str or type is int or type is dict or type is None or type is Any or type is TEXT:
        return value, text
    shape = shape_of(type)
    if shape.hides:
        losses.warn_of_secrets(value, text, what, type)
    return _with_defaults(value, text, what, max_bytes, type) if shape.makes_defaults else (value, text)


def fields(text: str) -> dict[str, str]:
    """Digest each top-level key and value of a JSON object, so that Redis can match by equality."""
    value = decode(text)
    if not isinstance(value, dict):
        return {}
    return {_digest(key, 8): _digest(_canonical(item), 16) for key, item in value.items()}


def _digest(text: str, size: int) -> str:
    return blake2b(text.encode(), digest_size=size).hexdigest()


def _canonical(value: Any) -> str:
    # Digests are stored with open waits and buffered events, so this spelling must never change.
    if isinstance(value, dict):
        return "{" + ",".join(f"{json.dumps(key)}:{_canonical(value[key])}" for key in sorted(value)) + "}"
    if isinstance(value, list):
        return "[" + ",".join(map(_canonical, value)) + "]"
    return json.dumps(int(value) if isinstance(value, float) and value.is_integer() else value)


def _by_alias(survey: Survey, shape: Shape | None) -> bool:
    # The reader may have a type even if the writer has none, so the value's own models count too.
    return (shape is None or shape.by_alias) and (
        not survey.classes
        or all(shape_of(cls).by_alias for cls in survey.classes if hasattr(cls, "__pydantic_fields__"))
    )


def _dump(value: Any, survey: Survey, max_bytes: int, shape: Shape | None) -> bytes:
    by_alias = _by_alias(survey, shape)
    if shape is None:
        data = to_json(value, by_alias=by_alias, round_trip=True)
    else:
        # Without warnings, a value of another type (a dict for a model) is written as what it is.
        data = shape.adapter.serializer.to_json(value, by_alias=by_alias, round_trip=True, warnings=False)
    if survey.secret and SECRET_MASK in data:  # a custom serializer may have revealed it on purpose
        raise UnfitError(survey.secret)
    if (survey.classes or (shape and shape.has_functions)) and len(data) <= max_bytes:
        from_json(data, allow_inf_nan=False)  # the survey did not see what custom serializers wrote
    return data


def _noted(value: Any, text: str, survey: Survey, what: str, max_bytes: int, type: Any) -> str:
    """Add the notes on `value` to its JSON. A step has had its effect by now, so a failure only warns."""
    try:
        narrow = from_json(text)
        place, shape = (UNKNOWN, None) if type is Any else (place_of(type), shape_of(type))
        whole, note = notes.take(value, narrow, place, _by_alias(survey, shape))
        if not note:
            return text
        visible = text
        if whole is not narrow:
            whole_text = to_json(whole).decode()
            if survey.secret and SECRET_MASK.decode() in whole_text:
                raise UnfitError(survey.secret)
            # In a note, a webhook's secret would escape `hide`.
            if _needs_notes(whole_text, text, survey, type) and minted.PREFIX not in whole_text:
                note["json"] = whole_text
            else:
                visible = whole_text
        noted = visible + padding.pack(note)
        if len(noted.encode()) > max_bytes:
            raise UnfitError("with them it is over the max_payload_bytes setting.")
    except Exception as exc:  # a custom serializer may raise anything
        problem = f"is stored without its classes, zones and unset fields: {describe(exc)['message']}"
        losses.warn(what, builtins.type(value) if type is Any else type, "", problem)
        return text
    return noted


def _needs_notes(whole: str, narrow: str, survey: Survey, type: Any) -> bool:
    """Tell whether a reader that ignores notes would refuse the fields that subclasses add."""
    if type is not Any:
        return not _fits(whole, type) and _fits(narrow, type)
    bases = (base for cls in survey.classes for base in cls.__mro__)
    return any(getattr(base, "model_config", {}).get("extra") == "forbid" for base in bases)


def _fits(text: str, type: Any) -> bool:
    try:
        decode(text, type)
    except PayloadError:
        return False
    return True


def _checked(
    value: Any, text: str, survey: Survey, what: str, max_bytes: int, type: Any, must_fit: bool
) -> str:
    """Give the text that best brings `value` back as `type`, and warn of what even that loses."""
    plain = not (survey.classes or survey.notable)
    noted = text if plain else _noted(value, text, survey, what, max_bytes, type)
    try:
        try:
            back, stored = decode_stable(noted, type, what, max_bytes)
        except PayloadError:
            if noted is text:
                raise
            back, stored = decode_stable(text, type, what, max_bytes)
    except PayloadError as misfit:
        if must_fit:
            raise
        losses.warn(what, type, "", f"cannot be read back: {misfit}")
        return text
    field = None
    if shape_of(type).has_unions and (field := choices.mistaken(value, back, type)) is not None:
        chosen = choices.noted(value, back, noted, type)
        try:
            better, chosen = decode_stable(chosen, type, what, max_bytes)
        except PayloadError:  # it has the class of one member, but fits only the other
            field = None
        else:
            if len(chosen.encode()) <= max_bytes and choices.mistaken(value, better, type) is None:
                back, stored, field = better, chosen, None
    if field is not None or (field := losses.difference(value, back, survey.zoned)) is not None:
        losses.warn(what, type, field, losses.CHANGED)
    return stored


def _with_defaults(value: Any, text: str, what: str, max_bytes: int, type: Any) -> tuple[Any, str]:
    """Write what the default factories made for `value` into the text that it was read from."""
    with suppress(Exception):  # a default need not fit its field, and a serializer may raise anything
        filled = defaults.fill(value, text)
        if filled is text or len(filled.encode()) <= max_bytes:
            again = decode(filled, type, what)
            if losses.difference(value, again) is None:
                return again, filled
            value, text = again, filled
    with suppress(Exception):
        # A validator has reshaped or reordered the JSON, so the defaults have no place in it.
        survey = Survey(max_bytes)
        survey.visit(value)
        bare = _dump(value, survey, max_bytes, shape_of(type)).decode()
        whole = _noted(value, bare, survey, what, max_bytes, type)
        if len(whole.encode()) <= max_bytes:
            again = decode(whole, type, what)
            if losses.difference(value, again) is None:
                return again, whole
    losses.warn(what, type, losses.difference(value, decode(text, type, what)) or "", losses.CHANGED)
    return value, text
