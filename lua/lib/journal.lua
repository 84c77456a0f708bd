-- A generation's journal.
--
-- journal:<generation>:<id>  hash: entry name -> entry, as JSON
-- A reference, `<generation>|<length>|<id><name>`, names an entry from outside its run.
journal.FINAL = { COMPLETED = true, FAILED = true, TIMED_OUT = true }
-- Work that was given up, or that `retry` discarded. It begins again if the code asks for it.
journal.VOID = { CANCELLED = true, CUT = true }

function journal.get(run, name, generation)
  local text = call('HGET', keys.journal(run, generation), name)
  if not text then return false end
  spend_bytes(#text)
  return decode(text)
end

function journal.put(run, entry)
  local text = encode(entry)
  run.entries = run.entries + call('HSET', keys.journal(run), entry.name, text)
  run.bytes = run.bytes + #text
  spend_bytes(#text)
  runs.touch(run)
  return text
end

-- Writes the entry under the run's next sequence number, and wakes the run unless told not to.
function journal.announce(run, entry, quietly)
  if run.real then return remote.report(run, entry) end
  run.seq = run.seq + 1
  entry.n = run.seq
  local text = journal.put(run, entry)
  if run.owner or not quietly then owners.wake_for_entry(run, entry.name, text) end
end

function journal.ref(run, name, generation)
  return digits[generation or run.generation] .. '|' .. pair(run.id, name)
end

-- The run and the entry behind a reference, if that entry is still open.
function journal.find(ref)
  local generation, rest = ref:match('^(%d+)|(.*)$')
  local id, name = unpair(rest)
  local run = runs.get(id)
  if not run or run.ended or run.generation ~= tonumber(generation) then return end
  local entry = journal.get(run, name)
  if not entry and run.real then return end -- a shadow keeps no entry that is over
  if not entry then
    lifecycle.pause(
      run,
      'code-error',
      encode({
        type = 'StoreFormatError',
        message = 'the journal of run "'
          .. id
          .. '" has lost entries. Restore it from a backup, or cancel the run with force.',
      })
    )
  elseif entry.open then
    return run, entry
  end
end

-- The number of the earliest outcome whose undo has completed, if there is one.
function journal.first_undone(run)
  local undoing = run.undoing
  if not undoing or undoing.generation ~= run.generation or undoing.retried ~= run.retried then return end
  local entry = journal.get(run, undoing.name)
  if entry and entry.status == 'COMPLETED' then return math.min(undoing.number, undoing.earlier or undoing.number) end
  return undoing.earlier
end
