-- The commands that move a step's entry along. A step with a final result is never changed.
local function load(run, name, attempts, elapsed)
  local entry = journal.get(run, name)
  if entry and journal.FINAL[entry.status] then return end
  if not entry or journal.VOID[entry.status] then
    return {
      name = name,
      kind = 'step',
      started = clock.now - elapsed,
      attempts = attempts,
      redo = entry and entry.redo or nil,
    }
  end
  entry.attempts, entry.due = attempts, nil
  return entry
end

-- Records an attempt that began `elapsed` ms ago: RUNNING; COMPLETED or FAILED with `text`; or
-- RETRYING with the error in `text` and the backoff in `delay`.
function commands.step(run, name, status, attempts, elapsed, text, delay)
  local entry = load(run, name, attempts, elapsed)
  if not entry then return end
  if entry.remote then remote.withdraw(run, entry) end -- a deploy has taken its limit away
  if status ~= 'RUNNING' then
    if entry.held then limits.release(run, entry) end
    if run.crashes then commands.progress(run) end
  end
  if journal.FINAL[status] then return waits.settle(run, entry, status, text) end
  entry.status = status
  entry.error = text or entry.error
  entry.wake = delay and clock.exact + delay or nil
  waits.open(run, entry)
end

-- Queues the step for a slot under each of its limits; `attempts` are those that it has finished.
function commands.limit(run, name, attempts, label, wanted)
  local entry = load(run, name, attempts, 0)
  if not entry then return end
  if entry.held then limits.release(run, entry) end
  entry.status, entry.about = 'SLEEPING', label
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
