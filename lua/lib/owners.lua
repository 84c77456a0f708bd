-- A run's owner: claiming, telling it what happened, and letting go.
--
-- owned:<worker>  set of run ids
-- Messages  ["snapshot", record, input, entries]   ["entry", id, token, seq, entry]
--           ["record", id, token, seq, record]     ["drop", id, token]
-- What the inbox has no room for is left for the worker to fetch: in a snapshot the input is then true
-- or the entries are false, and an entry goes as ["stored", id, token, seq, name].
local INLINE_ENTRIES, INLINE_BYTES = 500, 256 * 1024

local function tell(r, item)
  if workers.get(r.owner) then workers.tell(r.owner, item) end
end

-- A suspect's trial ends when it makes progress or stops executing.
function owners.end_trial(r)
  local w = r.owner and workers.get(r.owner)
  if w and w.trial == r.id then
    w.trial, w.changed = '', true
    ready.stir()
  end
  r.trial = nil
end

-- A busy run is executing, or has been sent something to execute; it takes one of its owner's places.
function owners.set_busy(r, busy)
  if (r.busy or false) == busy then return end
  r.busy = busy or nil
  local w = workers.get(r.owner)
  if w then w.places, w.changed = w.places + (busy and -1 or 1), true end
  if not busy then
    if r.trial then owners.end_trial(r) end
    ready.stir()
  end
end

function owners.snapshot(r, record)
  local w = workers.get(r.owner)
  if not w then return end
  local data, input, entries = P .. 'data:' .. r.id, 'true', '[]'
  local input_size = call('HSTRLEN', data, 'input')
  if workers.has_room(w, input_size) then input = encode(call('HGET', data, 'input')) end
  if r.entries > INLINE_ENTRIES or r.bytes > INLINE_BYTES or not workers.has_room(w, r.bytes) then
    entries = 'false'
  elseif r.entries > 0 then
    entries = '[' .. table.concat(call('HVALS', journal.key(r)), ',') .. ']'
    work.left = work.left - r.entries / 50
  end
  spend_bytes(#input + #entries)
  workers.tell(w.id, '["snapshot",' .. (record or encode(r)) .. ',' .. input .. ',' .. entries .. ']')
end

function owners.claim(r, w)
  r.owner, r.token, r.commits, r.passes = w.id, clock.stamp(), 0, r.passes + 1
  call('SADD', P .. 'owned:' .. w.id, r.id)
  owners.set_busy(r, true)
  owners.snapshot(r, runs.save(r, true))
end

local function change(kind, id, token, seq, json)
  return '["' .. kind .. '",' .. encode(id) .. ',"' .. token .. '",' .. digits[seq] .. ',' .. json .. ']'
end

function owners.send_entry(w, id, token, seq, name, entry)
  if workers.has_room(w, #entry) then
    workers.tell(w.id, change('entry', id, token, seq, entry))
  else
    workers.tell(w.id, change('stored', id, token, seq, encode(name)))
  end
end

-- Passes on the entry numbered r.seq: to the owner if there is one, else by making the run ready.
function owners.wake_for_entry(r, name, entry)
  if not r.owner then return ready.add(r) end
  local w = workers.get(r.owner)
  if w then owners.send_entry(w, r.id, r.token, r.seq, name, entry) end
  owners.set_busy(r, true)
end

-- The same for a change to the record itself: a pause, a resume or a cancellation.
function owners.wake_for_record(r)
  r.seq = r.seq + 1
  runs.touch(r)
  if not r.owner then return ready.add(r) end
  tell(r, change('record', r.id, r.token, r.seq, encode(r)))
  owners.set_busy(r, true)
end

function owners.release(r)
  if r.holds then limits.release_all(r) end
  if not r.owner then return end
  owners.set_busy(r, false)
  call('SREM', P .. 'owned:' .. r.owner, r.id)
  tell(r, '["drop",' .. encode(r.id) .. ',"' .. r.token .. '"]')
  r.owner, r.token, r.commits, r.applied = nil, nil, nil, nil
  runs.touch(r)
end
