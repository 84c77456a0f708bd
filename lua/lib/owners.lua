-- A run's owner: claiming, telling it what happened, and letting go.
--
-- A claim is one spell of ownership, named by a stamp. The record keeps it in the field `token`.
--
-- owned:<worker>  set of run ids
-- Messages  ["snapshot", record, input, entries]   ["entry", id, claim, seq, entry]
--           ["record", id, claim, seq, record]     ["drop", id, claim]
-- What the inbox has no room for is left for the worker to fetch: in a snapshot the input is then true
-- or the entries are false, and an entry goes as ["stored", id, claim, seq, name].
local INLINE_ENTRIES, INLINE_BYTES = 500, 256 * 1024

local function tell(run, item)
  if workers.get(run.owner) then workers.tell(run.owner, item) end
end

-- A suspect's trial ends when it makes progress or stops executing.
function owners.end_trial(run)
  local worker = run.owner and workers.get(run.owner)
  if worker and worker.trial == run.id then
    worker.trial, worker.changed = '', true
    ready.stir(worker)
  end
  run.trial = nil
end

-- A busy run is executing, or has been sent something to execute; it takes one of its owner's slots.
function owners.set_busy(run, busy)
  if (run.busy or false) == busy then return end
  run.busy = busy or nil
  local worker = workers.get(run.owner)
  if worker then
    worker.slots, worker.changed = worker.slots + (busy and -1 or 1), true
  end
  if not busy then
    if run.trial then owners.end_trial(run) end
    ready.stir(worker)
  end
end

function owners.snapshot(run, record)
  local worker = workers.get(run.owner)
  if not worker then return end
  local input = 'true'
  local entries = '[]'
  if workers.has_room(worker, runs.size(run, 'input')) then input = encode(runs.read(run, 'input')) end
  if run.entries > INLINE_ENTRIES or run.bytes > INLINE_BYTES or not workers.has_room(worker, run.bytes) then
    entries = 'false'
  elseif run.entries > 0 then
    entries = '[' .. table.concat(call('HVALS', keys.journal(run)), ',') .. ']'
    work.left = work.left - run.entries / 50
  end
  spend_bytes(#input + #entries)
  workers.tell(worker.id, '["snapshot",' .. (record or encode(run)) .. ',' .. input .. ',' .. entries .. ']')
end

function owners.claim(run, worker)
  run.owner = worker.id
  run.token = clock.stamp()
  run.commits = 0
  -- A replay that only serves to share out work does not count towards `max_passes`.
  if not run.gave_way or run.passes == 0 then run.passes = run.passes + 1 end
  call('SADD', keys.owned .. worker.id, run.id)
  owners.set_busy(run, true)
  owners.snapshot(run, runs.save(run, true))
end

local function change(kind, id, claim, seq, json)
  return '["' .. kind .. '",' .. encode(id) .. ',"' .. claim .. '",' .. digits[seq] .. ',' .. json .. ']'
end

function owners.send_entry(worker, id, claim, seq, name, text)
  if workers.has_room(worker, #text) then
    workers.tell(worker.id, change('entry', id, claim, seq, text))
  else
    workers.tell(worker.id, change('stored', id, claim, seq, encode(name)))
  end
end

-- Whether a warm run that wakes cannot have one of its owner's slots at once.
local function must_queue(run, worker)
  if run.busy or run.paused or run.suspect or not worker.pool then return false end
  return not (ready.has_room(worker, 'n') and ready.is_vacant(worker, 'n'))
end

-- Passes on the entry numbered `run.seq`: to the owner if it has room, else by making the run ready.
function owners.wake_for_entry(run, name, text)
  local worker = run.owner and workers.get(run.owner)
  if worker and must_queue(run, worker) then owners.queue_warm(run) end
  if not run.owner then
    if run.warm then owners.note_missed(run, name) end
    return ready.add(run)
  end
  if worker then owners.send_entry(worker, run.id, run.token, run.seq, name, text) end
  owners.set_busy(run, true)
end

-- The same for a change to the record itself: a pause, a resume or a cancellation.
function owners.wake_for_record(run)
  run.seq = run.seq + 1
  runs.touch(run)
  if not run.owner then return ready.add(run) end
  tell(run, change('record', run.id, run.token, run.seq, encode(run)))
  owners.set_busy(run, true)
end

function owners.release(run)
  if run.holds then limits.release_all(run) end
  if not run.owner then return end
  owners.set_busy(run, false)
  call('SREM', keys.owned .. run.owner, run.id)
  tell(run, '["drop",' .. encode(run.id) .. ',"' .. run.token .. '"]')
  run.owner, run.token, run.commits, run.applied, run.gave_way = nil, nil, nil, nil, nil
  runs.touch(run)
end
