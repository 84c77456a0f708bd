-- Ends one open wait by hand. `kind`, if given, is the kind that it must be.
function ops.answer(id, generation, name, payload, kind)
  local r = runs.need_live(id)
  local e = (not generation or generation == r.generation) and journal.get(r, name)
  if not e or e.status == 'CUT' or kind and e.kind ~= kind then
    refuse('WaitNotFoundError', 'run "' .. id .. '" has no ' .. (kind or 'wait') .. ' named "' .. name
      .. '". `rdurable show` lists what it waits for.')
  end
  if not e.open or e.due or e.wake and e.wake <= clock.exact and e.kind ~= 'sleep' and e.kind ~= 'step' then
    refuse('RunStateError', '"' .. name .. '" of run "' .. id .. '" is already decided.')
  end
  if e.kind == 'step' then return waits.release_step(r, e) end
  waits.settle(r, e, 'COMPLETED', e.kind ~= 'sleep' and payload or nil)
end
