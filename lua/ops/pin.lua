-- Replaces an entry's output, or without a name the run's input, with the same JSON and the defaults
-- that the owner made when it read it. The entry keeps its number, and nobody is woken.
function commands.pin(r, name, text)
  if not name then
    call('HSET', P .. 'data:' .. r.id, 'input', text)
    return
  end
  local e = journal.get(r, name)
  if e and e.status == 'COMPLETED' then
    e.output = text
    journal.put(r, e)
  end
end
