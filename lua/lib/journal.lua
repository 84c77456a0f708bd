-- A generation's journal.
--
-- journal:<generation>:<id>  hash: entry name -> entry, as JSON
-- A reference, `<generation>|<length>|<id><name>`, names an entry from outside its run.
journal.FINAL = { COMPLETED = true, FAILED = true, TIMED_OUT = true }
-- Work that was given up, or that `retry` discarded. It begins again if the code asks for it.
journal.VOID = { CANCELLED = true, CUT = true }

function journal.key(r, generation)
  return P .. 'journal:' .. digits[generation or r.generation] .. ':' .. r.id
end

function journal.get(r, name, generation)
  local text = call('HGET', journal.key(r, generation), name)
  if not text then return false end
  spend_bytes(#text)
  return decode(text)
end

function journal.put(r, e)
  local text = encode(e)
  r.entries = r.entries + call('HSET', journal.key(r), e.name, text)
  r.bytes = r.bytes + #text
  spend_bytes(#text)
  runs.touch(r)
  return text
end

-- Writes the entry under the run's next sequence number, and wakes the run unless told not to.
function journal.announce(r, e, quietly)
  r.seq = r.seq + 1
  e.n = r.seq
  local text = journal.put(r, e)
  if r.owner or not quietly then owners.wake_for_entry(r, e.name, text) end
end

function journal.ref(r, name, generation)
  return digits[generation or r.generation] .. '|' .. pair(r.id, name)
end

-- The run and the entry behind a reference, if that entry is still open.
function journal.find(ref)
  local generation, rest = ref:match('^(%d+)|(.*)$')
  local id, name = unpair(rest)
  local r = runs.get(id)
  if not r or r.ended or r.generation ~= tonumber(generation) then return end
  local e = journal.get(r, name)
  if not e then
    lifecycle.pause(r, 'code-error', encode({ type = 'StoreFormatError', message = 'the journal of run "' .. id
      .. '" has lost entries. Restore it from a backup, or cancel the run with force.' }))
  elseif e.open then
    return r, e
  end
end
