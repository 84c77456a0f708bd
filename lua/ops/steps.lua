-- The commands that move a step's entry along. A step with a final result is never changed.
local function load(r, name, attempts, elapsed)
  local e = journal.get(r, name)
  if e and journal.FINAL[e.status] then return end
  if not e or journal.VOID[e.status] then
    return { name = name, kind = 'step', started = clock.now - elapsed, attempts = attempts, redo = e and e.redo or nil }
  end
  e.attempts, e.due = attempts, nil
  return e
end

-- Records an attempt that began `elapsed` ms ago: RUNNING; COMPLETED or FAILED with `text`; or
-- RETRYING with the error in `text` and the backoff in `delay`.
function commands.step(r, name, status, attempts, elapsed, text, delay)
  local e = load(r, name, attempts, elapsed)
  if not e then return end
  if status ~= 'RUNNING' then
    if e.held then limits.release(r, e) end
    if r.crashes then commands.progress(r) end
  end
  if journal.FINAL[status] then return waits.settle(r, e, status, text) end
  e.status, e.error, e.wake = status, text or e.error, delay and clock.exact + delay or nil
  waits.open(r, e)
end

-- Queues the step for a place under a limit; `attempts` are those that it has finished.
function commands.limit(r, name, attempts, label, key, rule)
  local e = load(r, name, attempts, 0)
  if not e then return end
  if e.held then limits.release(r, e) end
  e.status, e.about = 'SLEEPING', label
  limits.request(r, e, key, rule)
end
