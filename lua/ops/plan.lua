-- The commands by which a pass that fails leaves its plan for retry.lua. They come just before `finish`.

-- `verdicts` holds pairs of an entry's name and "again" or "keep".
function commands.verdicts(run, verdicts)
  for _, item in ipairs(verdicts) do
    call('HSET', keys.data .. run.id, '?' .. item[1], run.token .. '|' .. item[2])
  end
end

-- Pins travel with the journal, in entries that no code asks for. See rdurable/runtime/names.py.
function commands.pins(run, name, pins)
  journal.put(run, { name = name, kind = 'names', status = 'CUT', pins = pins })
end

-- `pinned` is the number of entries that hold pins. They count only once a retry has taken up the plan.
function commands.plan(run, cut, pinned, first)
  run.plan = { claim = run.token, cut = cut, retried = run.retried, pinned = pinned > 0 and pinned or nil }
  if first < cut then run.plan.first = first end
end

-- Comes before each undo of a cancelled run. If force follows, there is no plan, yet a retry discards the undos.
function commands.undoing(run, name, number)
  run.undoing = {
    name = name,
    number = number,
    earlier = journal.first_undone(run),
    generation = run.generation,
    retried = run.retried,
  }
end
