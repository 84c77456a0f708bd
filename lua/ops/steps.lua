-- The commands that move a step's entry along. A step with a final result is never changed.

-- `is_new_attempt` says that an attempt which the entry shows as running was cut short.
local function load(run, name, made, elapsed, is_new_attempt)
  local entry = journal.get(run, name)
  if entry and journal.FINAL[entry.status] then return end
  if not entry or journal.VOID[entry.status] then
    return {
      name = name,
      kind = 'step',
      started = clock.now - elapsed,
      attempts = made,
      redo = entry and entry.redo or nil,
    }
  end
  if is_new_attempt and entry.status == 'RUNNING' then attempts.close(entry) end
  entry.attempts, entry.due = made, nil
  return entry
end

local function record(run, name, status, made, elapsed, waited)
  local entry = load(run, name, made, elapsed, waited)
  if not entry then return end
  if entry.remote then remote.withdraw(run, entry) end -- a deploy has taken its limit away
  if waited or entry.status and entry.status ~= 'RUNNING' then attempts.begin(entry, clock.now - elapsed, waited) end
  if status ~= 'RUNNING' then
    if entry.held then limits.release(run, entry) end
    if run.crashes then commands.progress(run) end
  end
  return entry
end

-- Records an attempt that began `elapsed` ms ago: RUNNING; COMPLETED or FAILED with `text`; or
-- RETRYING with the error in `text` and the backoff in `delay`. Only its first report has `waited`.
function commands.step(run, name, status, made, elapsed, text, delay, waited)
  local entry = record(run, name, status, made, elapsed, waited)
  if not entry then return end
  if journal.FINAL[status] then return waits.settle(run, entry, status, text) end
  if status == 'RETRYING' then attempts.close(entry, clock.now) end
  entry.status = status
  entry.error = text or entry.error
  entry.wake = delay and clock.exact + delay or nil
  waits.open(run, entry)
end

local MOST_BEHIND = 1000 -- milliseconds by which the time that code was told may trail the clock

-- `step` is the command of a completed attempt, whose result the code has had as outcome `number`. `told` is
-- the time that it was told then, if it asked. Returns the result's time, and sends the owner no entry.
-- If either cannot stand, the result is stored as any other, and the run is to be replayed.
function commands.ahead(run, number, seen_before, told, step)
  local _, name, status, made, elapsed, text, _, waited = unpack(step)
  local ended = told or clock.now
  local is_on_time = ended <= clock.now and clock.now - ended <= MOST_BEHIND
  local entry = record(run, name, status, made, is_on_time and elapsed + clock.now - ended or elapsed, waited)
  if entry and is_on_time and number == run.seq + 1 then
    if entry.open then call('SREM', keys.open(run), name) end
    waits.detach(run, entry)
    run.seq = number
    entry.status, entry.output, entry.error, entry.ended, entry.n = status, text, nil, ended, number
    journal.put(run, entry)
    return ended
  end
  run.seen = seen_before
  owners.release(run)
  run.gave_way = 'n' -- so that the replay does not count towards `max_passes`
  if entry then waits.settle(run, entry, status, text) end
  ready.add(run)
  return false
end

-- Queues the step for a slot under each of its limits; `made` counts the attempts that it has finished.
function commands.limit(run, name, made, label, wanted, waited)
  local entry = load(run, name, made, 0, true)
  if not entry then return end
  if entry.held then limits.release(run, entry) end
  entry.status, entry.about = 'SLEEPING', label
  attempts.queue(entry, waited)
  if not (config.partitions and remote.queue_step(run, entry, wanted)) then limits.request(run, entry, wanted) end
end

-- The same for a run in another partition.
function receive.limit(source, outline, name, asking, wanted)
  local shadow = remote.shadow(source, outline)
  if not shadow then return AGAIN end
  remote.clear(shadow, name)
  local entry = { name = name, kind = 'step', status = 'SLEEPING', started = clock.now, asking = asking }
  limits.request(shadow, entry, wanted)
  remote.confirm(shadow, name)
end
