"""Tells clean-up from recovery, when an exception comes out of the handler of another.

Python sets `__context__` alike in a `finally` block and in an `except` block that would have gone on. Only
the bytecode says which it was. Where that is unclear the answer is recovery, so that a retry repeats nothing.
"""

import dis
from functools import lru_cache
from types import CodeType, TracebackType

_RAISES = ("RAISE_VARARGS", "RERAISE")
_ALWAYS_JUMPS = ("JUMP_FORWARD", "JUMP_BACKWARD", "JUMP_BACKWARD_NO_INTERRUPT")
# The end of a handler, or of the function. An `async for` ends by way of an exception, which is not followed.
_MAY_GO_ON = ("POP_EXCEPT", "RETURN_VALUE", "RETURN_CONST", "GET_ANEXT")


def cuts_short_clean_up(error: BaseException, handled: BaseException) -> bool:
    """Tell whether the code that had caught `handled` was bound to raise, even had `error` not come."""
    if handled.__traceback__ is None:
        return True
    frame = handled.__traceback__.tb_frame  # the one that caught it
    here = [level for level in _levels(error) if level.tb_frame is frame]
    if not here:  # `error` is still on its way up
        return _must_raise(frame.f_code, frame.f_lasti)
    inner = here[-1].tb_next
    if inner and inner.tb_frame.f_code.co_name in ("__aexit__", "__exit__"):
        return True
    return _must_raise(frame.f_code, here[-1].tb_lasti)


def comes_from_raise(error: BaseException) -> bool:
    """Tell a `raise` or an `assert` from a slip, such as a missing key."""
    levels = _levels(error)
    return bool(levels) and dis.opname[levels[-1].tb_frame.f_code.co_code[levels[-1].tb_lasti]] in _RAISES


def _levels(error: BaseException) -> list[TracebackType]:
    levels, level = [], error.__traceback__
    while level is not None:
        levels.append(level)
        level = level.tb_next
    return levels


@lru_cache(maxsize=256)
def _must_raise(code: CodeType, offset: int) -> bool:
    """Tell whether every way on from this place in a handler ends in raising."""
    instructions = list(dis.get_instructions(code))
    index_at = {instruction.offset: index for index, instruction in enumerate(instructions)}
    todo = [max((index for start, index in index_at.items() if start <= offset), default=0)]
    visited = set()
    while todo:
        if (index := todo.pop()) in visited:
            continue
        visited.add(index)
        instruction = instructions[index]
        if instruction.opname in _MAY_GO_ON:
            return False
        if instruction.opcode in dis.hasjrel:
            todo.append(index_at[instruction.argval])
        if instruction.opname not in (*_RAISES, *_ALWAYS_JUMPS):
            todo.append(index + 1)
    return True
