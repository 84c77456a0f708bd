-- A warm run that wakes while its owner is full, or while other runs wait for that worker, queues like any other.
-- Its claim lapses, but the worker is not told and keeps it in memory. If the run comes back to that worker the
-- claim is restored, and nothing is replayed. A script of format 1 sees a ready run without an owner.
--
-- The record's `warm` holds the lapsed claim, and `missed`, the names of the entries that have settled since.
local MOST_MISSED = 20 -- for more, the worker reads the journal
-- A move costs a replay. So a run stays for a time that grows with its journal, and its worker may be given a
-- few such runs beyond its slots. It hands them back if they wait there for long.
local STAY_PER_ENTRY, MOST_BEYOND_SLOTS = 10, 16 -- milliseconds, runs

-- Changes whenever the run is claimed or retried, by any release.
local function spell(run)
  return digits[run.generation] .. '|' .. digits[run.passes] .. '|' .. digits[run.retried or 0]
end

function owners.queue_warm(run)
  call('SREM', keys.owned .. run.owner, run.id)
  run.warm = { worker = run.owner, claim = run.token, commits = run.commits, seq = run.seq - 1, spell = spell(run), missed = {} }
  run.owner, run.token, run.commits, run.gave_way = nil, nil, nil, nil
  ready.add(run)
end

function owners.note_missed(run, name)
  local missed = run.warm.missed
  if #missed < MOST_MISSED then missed[#missed + 1] = name end
end

-- Has the worker drop the run from its memory.
function owners.forget_warm(run)
  local warm = run.warm
  run.warm = nil
  runs.touch(run)
  if workers.get(warm.worker) then workers.tell(warm.worker, encode({ 'drop', run.id, warm.claim })) end
end

local function may_stay(run, worker)
  if not worker or not worker.pool or worker.stalled then return false end
  local claimed_at = tonumber(run.warm.claim) / 1000
  local is_new_here = clock.now - claimed_at < run.entries * STAY_PER_ENTRY
  local beyond = is_new_here and math.ceil(MOST_BEYOND_SLOTS / (config.partitions or 1)) or 0
  return workers.room(worker) > -beyond and workers.hears(worker)
end

-- Sends the entries that the worker has missed. If it has missed more, it is left to ask for a snapshot,
-- or its code would begin new steps before it heard of a cancellation.
local function catch_up(run, worker, warm)
  local number = warm.seq
  local all_are_listed = number + #warm.missed == run.seq
  for _, name in ipairs(all_are_listed and warm.missed or {}) do
    local entry = journal.get(run, name)
    if not entry or entry.n ~= number + 1 then break end
    number = entry.n
    owners.send_entry(worker, run.id, run.token, number, name, encode(entry))
    if work.bytes_left <= 0 then break end
  end
  if number < run.seq then workers.tell(worker.id, encode({ 'owned', run.id, run.token, run.seq })) end
end

-- Restores the claim, unless the run is better off with `taker`, which has room. Returns whether it did.
function owners.resume_warm(run, taker)
  local warm = run.warm
  local worker = warm.spell == spell(run) and workers.get(warm.worker)
  if worker ~= taker and not may_stay(run, worker) then
    owners.forget_warm(run)
    run.gave_way = 'n'
    return false
  end
  run.owner, run.token, run.commits, run.warm = worker.id, warm.claim, warm.commits, nil
  call('SADD', keys.owned .. worker.id, run.id)
  owners.set_busy(run, true)
  catch_up(run, worker, warm)
  return true
end
