-- When each attempt at a step ran, and what it waited for first. A step that ran once and at once has none of
-- these fields, and its entry's `started` and `ended` say it all.
--
-- began    when the latest attempt began, if that is not `started`
-- waited   its milliseconds of waiting, by what it waited for: limit, worker, thread or process
-- queued   since when it has been in a limit's line      ready  since when it has needed only a worker
-- earlier  the attempts before it, as {number, began, ended, waited}. One that was cut short has no end.
local KEPT = 20 -- the entry is written again for each attempt

local function add(entry, what, ms)
  if ms <= 0 then return end
  entry.waited = entry.waited or {}
  entry.waited[what] = (entry.waited[what] or 0) + ms
end

-- Adds what the worker reports. Its run may have been waiting since before this step could have run.
local function add_reported(entry, waited, until_time)
  local most = entry.ready and until_time - entry.ready or math.huge
  for _, what in ipairs({ 'thread', 'process', 'worker' }) do
    local ms = math.min(waited and waited[what] or 0, most)
    add(entry, what, ms)
    most = most - ms
  end
  entry.ready = nil
end

-- Files the latest attempt, to make way for another.
function attempts.close(entry, ended)
  local earlier = entry.earlier or {}
  earlier[#earlier + 1] =
    { number = entry.attempts, began = entry.began or entry.started, ended = ended, waited = entry.waited }
  if #earlier > KEPT then table.remove(earlier, 1) end
  entry.earlier, entry.began, entry.waited = earlier, nil, nil
end

function attempts.begin(entry, began, waited)
  if entry.status then entry.began = began end
  entry.queued = nil -- a release of format 1 leaves it
  add_reported(entry, waited, began)
end

function attempts.queue(entry, waited)
  add_reported(entry, waited, clock.now)
  entry.queued = clock.now
end

-- The step's backoff, or its wait for a limit, is over.
function attempts.release(entry)
  if entry.queued then add(entry, 'limit', clock.now - entry.queued) end
  entry.queued, entry.ready = nil, clock.now
end
