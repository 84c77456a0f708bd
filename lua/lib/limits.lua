-- Concurrency and rate limits on steps. A step queues as any other waiter does.
--
-- limit:<key>   hash: the rule, and `used`, the slots taken
-- grants:<key>  list of the times of the attempts in the current rate window
-- holds:<id>    set of a run's steps that hold a slot
local FEW = 8 -- this many are handled even with no allowance left, so that the usual case needs no job
local stirred = {} -- the limits that may be able to grant a slot at the end of the batch

function limits.request(run, entry, key, rule)
  entry.token = 'l|' .. key
  call('HSET', keys.limit .. key, 'rule', encode(rule))
  waits.open(run, entry)
  stirred[key] = true
end

function limits.release(run, entry, generation)
  call('HINCRBY', keys.limit .. entry.held, 'used', -1)
  -- By now the name may be that of a later generation's step.
  if not generation or tonumber(generation) == run.generation then call('SREM', keys.holds .. run.id, entry.name) end
  stirred[entry.held], entry.held = true, nil
end

-- Frees the slots of a run that has stopped executing. Its steps queue again if they go on.
function limits.release_all(run)
  local freed = 0
  while freed < FEW or work.left > 0 do
    local name = call('SPOP', keys.holds .. run.id)
    if not name then
      run.holds = nil
      return
    end
    local entry = journal.get(run, name)
    if entry and entry.held then
      limits.release(run, entry)
      journal.put(run, entry)
    end
    freed = freed + 1
    work.left = work.left - 1
  end
  timers.job(TIMER.serve_limit .. '|' .. run.id) -- no limit's key starts with a bar
end

-- A run that has been claimed again keeps the slots that are left, and frees them as its steps end.
local function release_rest(id)
  local run = runs.get(id)
  if not run then return call('UNLINK', keys.holds .. id) end
  if run.owner then return end
  limits.release_all(run)
  runs.touch(run)
end

-- When the window next has room; nil if it has now.
local function full_until(key, rule)
  if not rule.count then return end
  local oldest = call('LINDEX', keys.grants .. key, -rule.count)
  return oldest and oldest + rule.period > clock.exact and oldest + rule.period or nil
end

local function grant(key)
  local state = call('HMGET', keys.limit .. key, 'rule', 'used')
  if not state[1] then return end
  local rule, used = decode(state[1]), tonumber(state[2] or 0)
  timers.expire(TIMER.remove_limit .. key, clock.now + (rule.period or 0) + 1)
  while not rule.concurrency or used < rule.concurrency do
    local run, entry, unfinished = waits.next('l|' .. key, clock.exact)
    if unfinished then return timers.job(TIMER.serve_limit .. key) end
    if not entry then break end
    local later = full_until(key, rule)
    if later then return timers.set(TIMER.serve_limit .. key, later) end
    -- A run that cannot execute would sit on the slot, so it only leaves the queue.
    if not run.paused and (run.owner or call('ZCOUNT', keys.serving .. run.workflow, run.version, run.version) > 0) then
      entry.held = key
      run.holds = true
      used = call('HINCRBY', keys.limit .. key, 'used', 1)
      call('SADD', keys.holds .. run.id, entry.name)
      if rule.count and call('RPUSH', keys.grants .. key, clock.exact) > rule.count then
        call('LTRIM', keys.grants .. key, -rule.count, -1)
      end
    end
    waits.release_step(run, entry)
    work.left = work.left - 1
  end
end

function fire.serve_limit(key)
  if key:sub(1, 1) == '|' then
    release_rest(key:sub(2))
  else
    grant(key)
  end
end

-- Removes a limit that nothing has used for a whole window.
function fire.remove_limit(key)
  if call('HINCRBY', keys.limit .. key, 'used', 0) > 0 or call('EXISTS', keys.waiters .. 'l|' .. key) == 1 then
    return
  end
  call('UNLINK', keys.limit .. key, keys.grants .. key)
end

function limits.flush()
  local granted = 0
  for key in pairs(stirred) do
    stirred[key] = nil
    if granted < FEW then work.left = math.max(work.left, 4) end
    if work.left > 0 then
      grant(key)
    else
      timers.job(TIMER.serve_limit .. key)
    end
    granted = granted + 1
    work.left = work.left - 0.5
  end
end
