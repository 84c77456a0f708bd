-- Replaces an entry's output, or without a name the run's input, with the same JSON and the defaults
-- that the owner made when it read it. The entry keeps its number, and nobody is woken.
function commands.pin(run, name, text)
  if not name then
    runs.put(run, 'input', text)
    return
  end
  local entry = journal.get(run, name)
  if entry and entry.status == 'COMPLETED' then
    entry.output = text
    journal.put(run, entry)
  end
end
