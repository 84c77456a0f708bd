-- The commands by which a pass that fails leaves its plan for retry.lua. They come just before `finish`.

-- `verdicts` holds pairs of an entry's name and "again" or "keep".
function commands.verdicts(r, verdicts)
  for _, item in ipairs(verdicts) do call('HSET', P .. 'data:' .. r.id, '?' .. item[1], r.token .. '|' .. item[2]) end
end

-- Pins travel with the journal, in entries that no code asks for. See rdurable/runtime/names.py.
function commands.pins(r, name, pins)
  journal.put(r, { name = name, kind = 'names', status = 'CUT', pins = pins })
end

-- `pinned` is the number of entries that hold pins. They count only once a retry has taken up the plan.
function commands.plan(r, cut, pinned)
  r.plan = { claim = r.token, cut = cut, retried = r.retried, pinned = pinned > 0 and pinned or nil }
end

-- The number of the earliest outcome whose undo has completed, if there is one.
function journal.first_undone(r)
  local undoing = r.undoing
  if not undoing or undoing.generation ~= r.generation or undoing.retried ~= r.retried then return end
  local e = journal.get(r, undoing.name)
  if e and e.status == 'COMPLETED' then return math.min(undoing.number, undoing.earlier or undoing.number) end
  return undoing.earlier
end

-- Comes before each undo of a cancelled run. If force follows, there is no plan, yet a retry discards the undos.
function commands.undoing(r, name, number)
  r.undoing = { name = name, number = number, earlier = journal.first_undone(r), generation = r.generation,
    retried = r.retried }
end
